"""Real servers on loopback, without Docker, for development and for the tests."""

from localservers.azurite import Azurite
from localservers.errors import ServerUnavailable
from localservers.gcs import GcsEmulator
from localservers.minio import Minio
from localservers.moto import Moto
from localservers.server import Server
from localservers.slowlink import SlowLink
from localservers.sshd import Sshd

__all__ = [
    "Azurite",
    "GcsEmulator",
    "Minio",
    "Moto",
    "Server",
    "ServerUnavailable",
    "SlowLink",
    "Sshd",
]
