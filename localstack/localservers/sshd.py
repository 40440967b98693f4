"""OpenSSH, serving SFTP to one key. The login folder is `root`."""

import hashlib
from base64 import b64decode, b64encode
from pathlib import Path
from typing import Any

from localservers import programs
from localservers.disk import DiskServer, unprivileged_account
from localservers.network import greeting
from localservers.processes import is_root, run


class Sshd(DiskServer):
    def __init__(
        self, *, posix_rename: bool = True, max_startups: int = 100, max_sessions: int = 10
    ) -> None:
        self._posix_rename = posix_rename
        self._max_startups = max_startups
        self._max_sessions = max_sessions
        self.username = unprivileged_account().pw_name

    @classmethod
    def install(cls) -> Path:
        if programs.find("sshd") or programs.can_use_apt():
            return programs.system_program("sshd", "openssh-server")
        return programs.from_conda("openssh", "openssh") / "sshd"

    @property
    def url(self) -> str:
        return f"sftp://{self.username}@{self.host}:{self.port}{self.root}"

    @property
    def options(self) -> dict[str, Any]:
        return {
            "key_filename": str(self.key_filename),
            "known_hosts": str(self.known_hosts),
            "look_for_keys": False,
            "allow_agent": False,
        }

    @property
    def key_filename(self) -> Path:
        return self.folder / "user_key"

    @property
    def known_hosts(self) -> Path:
        """Holds the first host key. There is a file for each port, for views through a link."""
        path = self.folder / f"known_hosts_{self.port}"
        if not path.exists():
            path.write_text(f"[{self.host}]:{self.port} {self._first_host_key}")
        return path

    @property
    def host_key(self) -> str:
        """The fingerprint of the key that the server presents now."""
        blob = b64decode((self.folder / "host_key.pub").read_text().split()[1])
        return "SHA256:" + b64encode(hashlib.sha256(blob).digest()).decode().rstrip("=")

    @property
    def logins(self) -> int:
        return self.log.read_text(errors="replace").count("Accepted publickey")

    def change_host_key(self) -> None:
        """Restart with a key that `known_hosts` does not hold."""
        self._generate_key("host_key")
        self.restart()

    def _prepare(self) -> None:
        super()._prepare()
        self._first_host_key = self._generate_key("host_key")
        self._generate_key("user_key")
        (self.folder / "sshd_config").write_text(self._config())
        if is_root():
            Path("/run/sshd").mkdir(mode=0o755, exist_ok=True)

    def _generate_key(self, name: str) -> str:
        keygen = programs.find("ssh-keygen") or self._program.with_name("ssh-keygen")
        (self.folder / name).unlink(missing_ok=True)
        run(keygen, "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", self.folder / name)
        public = self.folder / f"{name}.pub"
        public.chmod(0o644)
        return public.read_text()

    def _config(self) -> str:
        sftp = f"internal-sftp -d {self.root}" + ("" if self._posix_rename else " -P posix-rename")
        return f"""\
ListenAddress {self.host}:{self.port}
HostKey {self.folder}/host_key
AuthorizedKeysFile {self.key_filename}.pub
AllowUsers {self.username}
PidFile none
StrictModes no
PasswordAuthentication no
KbdInteractiveAuthentication no
DisableForwarding yes
MaxStartups {self._max_startups}
MaxSessions {self._max_sessions}
Subsystem sftp {sftp}
ForceCommand {sftp}
# Newer versions shut out an address after failed logins, which tests make on purpose.
{self._no_penalties()}
"""

    def _no_penalties(self) -> str:
        knows_them = b"persourcepenalties" in self._program.read_bytes()
        return "PerSourcePenalties no" if knows_them else ""

    def _launch(self) -> None:
        self._spawn([self._program, "-D", "-e", "-f", self.folder / "sshd_config"])

    def _ready(self) -> bool:
        return greeting(self.port).startswith(b"SSH-")
