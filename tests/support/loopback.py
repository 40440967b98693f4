"""Fails any test that reaches, in this process, for an address other than loopback."""

import ipaddress
import socket
import sys

import pytest

_refused = []


class OutsideAddress(RuntimeError):
    """Not an OSError, which an SDK would retry."""


def is_loopback(host):
    host = host.decode() if isinstance(host, bytes) else host
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.lower() == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def outside_host(event, arguments):
    """The host that an audit event would send something to or about, unless it is loopback."""
    if event in ("socket.connect", "socket.sendto", "socket.sendmsg"):
        connection, address = arguments
        internet = connection.family in (socket.AF_INET, socket.AF_INET6)
        host = address[0] if internet and address else None
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        # Looking up a name asks a name server. Looking up a number, to bind it, asks nobody.
        host = None if arguments[0] in ("0.0.0.0", "::") else arguments[0]
    else:
        return None
    return host if host and not is_loopback(host) else None


def _refuse_outside(event, arguments):
    if event.startswith("socket.") and (host := outside_host(event, arguments)):
        _refused.append(host)
        raise OutsideAddress(f"tests may reach only loopback, not {host!r}")


def pytest_configure():
    sys.addaudithook(_refuse_outside)


@pytest.fixture(autouse=True)
def _only_loopback():
    """Fails the test even if the code under test swallowed the refusal."""
    yield
    hosts, _refused[:] = list(_refused), []
    if hosts:
        pytest.fail(f"tests may reach only loopback, but this one tried {hosts}")
