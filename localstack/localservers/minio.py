"""MinIO: S3 that checks signatures and keeps its data over a restart."""

from pathlib import Path

from localservers import programs
from localservers.certificates import Certificates
from localservers.environment import ACCESS_KEY, SECRET_KEY
from localservers.network import http_request
from localservers.s3 import S3Server

_SETTINGS = {
    "MINIO_ROOT_USER": ACCESS_KEY,
    "MINIO_ROOT_PASSWORD": SECRET_KEY,
    "MINIO_UPDATE": "off",
    "MINIO_BROWSER": "off",
    "MINIO_CALLHOME_ENABLE": "off",
}


class Minio(S3Server):
    def __init__(self, *, tls: bool = False) -> None:
        self._tls = tls

    @classmethod
    def install(cls) -> Path:
        return programs.find("minio") or programs.from_conda("minio", "minio-server") / "minio"

    def _prepare(self) -> None:
        if self._tls:
            self.ca_file = Certificates(self.folder / "certs").ca_file

    def _launch(self) -> None:
        flags = ["--address", f"{self.host}:{self.port}", "--certs-dir", "certs", "--quiet"]
        self._spawn([self._program, "server", "data", *flags], _SETTINGS)

    def _ready(self) -> bool:
        return http_request(self.port, "/minio/health/cluster", self.ca_file)[0] == 200
