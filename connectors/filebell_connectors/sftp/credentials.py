"""Proves who we are: named keys, a password, the agent's keys, and then the usual key files."""

from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import partial

import paramiko
from cryptography.exceptions import UnsupportedAlgorithm
from paramiko.pkey import UnknownKeyType

from filebell.model.errors import ConfigError
from filebell_connectors.remote.faults import Faults
from filebell_connectors.sftp.settings import Target

_BAD_KEY = (ValueError, TypeError, UnknownKeyType, UnsupportedAlgorithm, paramiko.SSHException)

_Attempt = tuple[str, Callable[[], object]]


def authenticate(transport: paramiko.Transport, target: Target, faults: Faults) -> None:
    refused: list[str] = []
    with closing(_attempts(transport, target)) as attempts:  # type: ignore[type-var]
        for name, attempt in attempts:
            try:
                attempt()
            except paramiko.SSHException:
                # A server hangs up after too many refusals; before any, the link is at fault.
                if not transport.is_active() and not refused:
                    raise EOFError from None
            if transport.is_authenticated():
                return
            refused.append(name)
            if not transport.is_active():
                break
    tried = f"tried {', '.join(dict.fromkeys(refused))}" if refused else "found no key or password"
    raise faults.login_denied(
        f"as {target.user}; {tried}", "check the user name, and the option key_filename or password"
    )


def _attempts(transport: paramiko.Transport, target: Target) -> Iterator[_Attempt]:
    def offer(key: paramiko.PKey) -> Callable[[], object]:
        return partial(transport.auth_publickey, target.user, key)

    password = ("the password", partial(transport.auth_password, target.user, target.password))
    if target.options.pkey:
        yield "the option pkey", offer(target.options.pkey)
    for path in target.key_files:
        yield f"the key {path}", offer(_load(path, target))
    # Before the keys that merely lie around, which could use up the server's patience.
    if target.password:
        yield password
    if target.use_agent:
        with suppress(paramiko.SSHException), closing(paramiko.Agent()) as agent:
            for key in agent.get_keys():
                yield "the keys of ssh-agent", offer(key)
    for path in target.other_key_files:
        with suppress(ConfigError):
            yield f"the key {path}", offer(_load(path, target))


def _load(path: str, target: Target) -> paramiko.PKey:
    # As in paramiko, the password also serves as the passphrase.
    secret = target.options.passphrase or target.password
    try:
        with suppress(*_BAD_KEY):
            return paramiko.PKey.from_path(path)
        return paramiko.PKey.from_path(path, secret.encode() or None)  # type: ignore[arg-type]
    except OSError as error:
        raise ConfigError(f"cannot read the key {path} ({error.strerror}); check it") from None
    except _BAD_KEY:
        raise ConfigError(
            f"cannot use the key {path}: it must be a private key in OpenSSH or PEM format, "
            "and if it is encrypted, the option passphrase must be right"
        ) from None
