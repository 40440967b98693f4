"""Whether a server is the one that was meant.

paramiko's own reader of known_hosts knows neither wildcards nor markers, and fails on them.
"""

import base64
import hashlib
import hmac
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from filebell.model.errors import ConfigError
from filebell_connectors.remote.faults import LoginDenied
from filebell_connectors.sftp.settings import Target


class _Known(NamedTuple):
    key_type: str
    fingerprint: str
    revoked: bool
    where: str


class HostKeys:
    def __init__(self, target: Target) -> None:
        self._target = target
        files = target.known_hosts if target.options.verify and not target.fingerprints else []
        self._known = [known for path in files for known in _read(path, target.known_as.lower())]

    def has_type(self, algorithm: str) -> bool:
        return any(k.key_type == key_type(algorithm) and not k.revoked for k in self._known)

    def verify(self, key: bytes) -> None:
        target, shown = self._target, fingerprint(key)
        if shown in target.fingerprints or not (target.options.verify or target.fingerprints):
            return
        start = f"the host key of {target.known_as}"
        if target.fingerprints:
            raise LoginDenied(
                f"{start} is {shown}, not the one in the option host_key; someone may be "
                "intercepting. If the server's owner confirms this key, update host_key"
            )
        matches = [known for known in self._known if known.fingerprint == shown]
        if revoked := [known.where for known in matches if known.revoked]:
            raise LoginDenied(f"{start}, {shown}, is revoked in {revoked[0]}; tell its owner")
        if matches:
            return
        if others := [known.where for known in self._known if not known.revoked]:
            raise LoginDenied(
                f"{start} has changed to {shown}; someone may be intercepting. If the server's "
                f"owner confirms this key, replace {others[0]} or set the option host_key={shown}"
            )
        raise LoginDenied(
            f"{start} is unknown: {shown}. If the server's owner confirms it, set the option "
            f"host_key={shown}, or add it to known_hosts ({target.known_hosts[0]})"
        )


def key_type(algorithm: str) -> str:
    plain = algorithm.removesuffix("-cert-v01@openssh.com")
    return "ssh-rsa" if plain.startswith("rsa-sha2") else plain


def fingerprint(key: bytes) -> str:
    return "SHA256:" + base64.b64encode(hashlib.sha256(key).digest()).decode().rstrip("=")


def _read(path: str, host: str) -> Iterator[_Known]:
    try:
        lines = Path(path).read_text("utf-8-sig", "replace").splitlines()
    except FileNotFoundError:
        return
    except OSError as error:
        raise ConfigError(f"cannot read {path} ({error.strerror}); check known_hosts") from None
    for number, line in enumerate(lines, 1):
        words = line.partition("#")[0].split()
        marker = words.pop(0) if words and words[0].startswith("@") else ""
        # Like OpenSSH, pass over a line that makes no sense.
        with suppress(ValueError, IndexError):
            if marker in ("", "@revoked") and _names(words[0], host):
                key = fingerprint(base64.b64decode(words[2]))
                yield _Known(words[1], key, bool(marker), f"line {number} of {path}")


def _names(hosts: str, host: str) -> bool:
    if hosts.startswith("|1|"):
        salt, digest = map(base64.b64decode, hosts[3:].split("|"))
        return hmac.digest(salt, host.encode(), "sha1") == digest
    patterns = hosts.lower().replace("[", "[[]").split(",")
    matching = [each for each in patterns if fnmatchcase(host, each.removeprefix("!"))]
    return bool(matching) and not any(each.startswith("!") for each in matching)
