"""Samba, with `root` as its one share."""

from pathlib import Path
from typing import Any

from localservers import programs
from localservers.disk import DiskServer, unprivileged_account
from localservers.processes import run

_STATE_SETTINGS = (
    "private dir",
    "lock directory",
    "state directory",
    "cache directory",
    "pid directory",
    "ncalrpc dir",
)


class Samba(DiskServer):
    share = "inbox"
    password = "test-password"

    def __init__(self) -> None:
        self.username = unprivileged_account().pw_name

    @classmethod
    def install(cls) -> Path:
        return programs.system_program("smbd", "samba")

    @property
    def url(self) -> str:
        return f"smb://{self.username}@{self.host}:{self.port}/{self.share}"

    @property
    def options(self) -> dict[str, Any]:
        return {"password": self.password}

    def _prepare(self) -> None:
        super()._prepare()
        (self.folder / "state").mkdir(mode=0o755)
        config = self.folder / "smb.conf"
        config.write_text(self._config())
        typed_twice = f"{self.password}\n" * 2
        run("pdbedit", "-s", config, "-a", "-t", "-u", self.username, input=typed_twice)

    def _config(self) -> str:
        state = "\n".join(f"{setting} = {self.folder}/state" for setting in _STATE_SETTINGS)
        return f"""\
[global]
server role = standalone server
interfaces = {self.host}
bind interfaces only = yes
smb ports = {self.port}
disable netbios = yes
load printers = no
disable spoolss = yes
multicast dns register = no
log file = {self.folder}/samba.log
{state}

[{self.share}]
path = {self.root}
read only = no
"""

    def _launch(self) -> None:
        flags = ["--foreground", "--no-process-group", "--debug-stdout"]
        self._spawn([self._program, *flags, "-s", self.folder / "smb.conf"])
