"""Proves who we are: named keys, a password, the agent's keys, and then the usual key files."""

from collections.abc import Callable, Generator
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
    # A server that wants two proofs takes them only in its own order.
    if _try_each(transport, target, refused) and not transport.is_authenticated():
        _try_each(transport, target, refused)
    if transport.is_authenticated():
        return
    # A server hangs up after too many refusals; before any, the link is at fault.
    if not transport.is_active() and not refused:
        raise faults.lost("it was closed during the login")
    tried = f"tried {', '.join(dict.fromkeys(refused))}" if refused else "found no key or password"
    raise faults.login_denied(
        f"as {target.user}; {tried}", "check the user name, and the option key_filename or password"
    )


def _try_each(transport: paramiko.Transport, target: Target, refused: list[str]) -> bool:
    """True if a proof was accepted, and more were asked for."""
    wants_more = False
    with closing(_attempts(transport, target)) as attempts:
        for name, attempt in attempts:
            with suppress(paramiko.SSHException):
                wants_more = bool(attempt()) or wants_more
            if transport.is_authenticated() or not transport.is_active():
                break
            refused.append(name)
    return wants_more


def _attempts(transport: paramiko.Transport, target: Target) -> Generator[_Attempt]:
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
