"""Loopback ports, and probes that tell whether a server is ready."""

import http.client
import secrets
import socket
import ssl
from contextlib import closing, suppress
from pathlib import Path

HOST = "127.0.0.1"

# Below the ports of outgoing connections, so that none takes a stopped server's port.
_PORTS = range(12000, 32000)
_PROBE_TIMEOUT = 5


def free_port() -> int:
    while True:
        port = secrets.choice(_PORTS)
        with socket.socket() as probe, suppress(OSError):
            probe.bind((HOST, port))
            return port


def accepts(port: int) -> bool:
    with socket.create_connection((HOST, port), _PROBE_TIMEOUT):
        return True


def greeting(port: int) -> bytes:
    with socket.create_connection((HOST, port), _PROBE_TIMEOUT) as connection:
        return connection.recv(256)


def http_request(
    port: int, path: str, ca_file: Path | None = None, method: str = "GET"
) -> tuple[int, bytes]:
    connection = http.client.HTTPConnection(HOST, port, _PROBE_TIMEOUT)
    if ca_file:
        context = ssl.create_default_context(cafile=ca_file)
        connection = http.client.HTTPSConnection(
            HOST, port, timeout=_PROBE_TIMEOUT, context=context
        )
    with closing(connection):
        connection.request(method, path)
        response = connection.getresponse()
        return response.status, response.read()
