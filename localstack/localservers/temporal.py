"""Temporal's development server. Its workflows outlast a restart."""

from pathlib import Path

from localservers import programs
from localservers.network import free_port, http_request
from localservers.server import Server


class Temporal(Server):
    namespace = "default"

    @classmethod
    def install(cls) -> Path:
        found = programs.find("temporal")
        return found or programs.from_conda("temporal", "temporalio-cli") / "temporal"

    @property
    def url(self) -> str:
        """HOST:PORT, as Temporal's clients take it."""
        return f"{self.host}:{self.port}"

    def _prepare(self) -> None:
        self._http_port = free_port()

    def _launch(self) -> None:
        address = ["--ip", self.host, "--port", str(self.port), "--http-port", str(self._http_port)]
        flags = ["--headless", "--db-filename", "temporal.db", "--log-level", "error"]
        self._spawn(
            [self._program, "server", "start-dev", *address, *flags], {"HOME": str(self.folder)}
        )

    def _ready(self) -> bool:
        return (
            http_request(self._http_port, f"/api/v1/namespaces/{self.namespace}/workflows")[0]
            == 200
        )
