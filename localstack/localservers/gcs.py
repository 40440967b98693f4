"""gcp-storage-emulator: the basics of Google Cloud Storage, in memory. A restart empties it."""

from pathlib import Path
from typing import Any

from localservers import programs
from localservers.network import http_request
from localservers.server import Server


class GcsEmulator(Server):
    bucket = "inbox"

    @classmethod
    def install(cls) -> Path:
        return programs.from_pypi("gcs", "gcp-storage-emulator") / "gcp-storage-emulator"

    @property
    def endpoint_url(self) -> str:
        return f"http://{self.host}:{self.port}"

    @property
    def url(self) -> str:
        return f"gs://{self.bucket}"

    @property
    def options(self) -> dict[str, Any]:
        return {"endpoint_url": self.endpoint_url, "token": "anon", "project": "test"}

    def _launch(self) -> None:
        address = ["--host", self.host, "--port", str(self.port)]
        self._spawn(
            [self._program, "start", *address, "--in-memory", "--default-bucket", self.bucket]
        )

    def _ready(self) -> bool:
        return http_request(self.port, f"/storage/v1/b/{self.bucket}")[0] == 200
