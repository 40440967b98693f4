"""pyftpdlib: FTP and FTPS in many dialects. The server's `/` is `root`."""

import json
from pathlib import Path

from localservers import programs
from localservers.disk import unprivileged_account
from localservers.ftp import FtpServer, Tls

_SCRIPT = Path(__file__).with_name("pyftpdlib_main.py")


class Ftpd(FtpServer):
    username = "feeds"

    def __init__(self, *, tls: Tls = None, mlsd: bool = True, dos: bool = False) -> None:
        """`dos` makes LIST answer in the DOS format, and turns MLSD off."""
        super().__init__(tls=tls)
        self._dialect = {"tls": tls, "mlsd": mlsd and not dos, "dos": dos}

    @classmethod
    def install(cls) -> Path:
        return programs.from_pypi("pyftpdlib", "pyftpdlib>=2,<3", "pyopenssl") / "python"

    @property
    def url(self) -> str:
        return f"{self.origin}/"

    def _launch(self) -> None:
        settings = {
            "address": [self.host, self.port],
            "root": self.root,
            "username": self.username,
            "password": self.password,
            "uid": unprivileged_account().pw_uid,
            "cert_file": self._certificates.cert_file,
            "key_file": self._certificates.key_file,
            **self._dialect,
        }
        self._spawn([self._program, "-P", _SCRIPT, json.dumps(settings, default=str)])
