"""LocalStack, without Docker: S3 with events in SQS. It accepts any credentials."""

from pathlib import Path

from localservers import programs
from localservers.network import http_request
from localservers.s3 import S3AndSqsServer

# It crashes at start without the last three, and its S3 fails on Python 3.11.
_REQUIREMENTS = ["localstack-core[runtime]==4.14.0", "cbor2<6", "pyopenssl<26", "service-identity"]


class LocalStack(S3AndSqsServer):
    @classmethod
    def install(cls) -> Path:
        python = programs.from_conda("python313", "python=3.13") / "python"
        return programs.from_pypi("localstack", *_REQUIREMENTS, python=python) / "python"

    def _launch(self) -> None:
        address = f"{self.host}:{self.port}"
        settings = {
            "SERVICES": "s3,sqs",
            "SQS_ENDPOINT_STRATEGY": "path",
            # The default gateway listens on every interface, whatever it is told.
            "GATEWAY_SERVER": "hypercorn",
            "GATEWAY_LISTEN": address,
            "LOCALSTACK_HOST": address,
            "FILESYSTEM_ROOT": str(self.folder),
            "HOME": str(self.folder),
            # No telemetry, no downloads, no name server, and no search for Docker.
            "DISABLE_EVENTS": "1",
            "SKIP_SSL_CERT_DOWNLOAD": "1",
            "DNS_ADDRESS": "0",
            "DOCKER_BRIDGE_IP": self.host,
            "DOCKER_CMD": "/bin/false",
            "DOCKER_HOST": f"unix://{self.folder}/none.sock",
        }
        self._spawn([self._program, "-m", "localstack.runtime.main"], settings)

    def _ready(self) -> bool:
        return http_request(self.port, "/_localstack/health")[0] == 200
