"""moto: S3 with events in SQS. It accepts any credentials."""

from pathlib import Path

from localservers import programs
from localservers.s3 import S3AndSqsServer


class Moto(S3AndSqsServer):
    @classmethod
    def install(cls) -> Path:
        return programs.from_pypi("moto", "moto[server]>=5,<6") / "moto_server"

    def _launch(self) -> None:
        self._spawn([self._program, "-H", self.host, "-p", str(self.port)])
