"""vsftpd: no MLSD, and data connections must reuse the control connection's TLS session.

It runs unprivileged, so the login is anonymous, any password works, and paths are this machine's.
"""

from pathlib import Path

from localservers import programs
from localservers.disk import hand_over, unprivileged_account
from localservers.ftp import FtpServer, Tls


class Vsftpd(FtpServer):
    username = "anonymous"

    def __init__(self, *, tls: Tls = "explicit") -> None:
        super().__init__(tls=tls)

    @classmethod
    def install(cls) -> Path:
        return programs.system_program("vsftpd", "vsftpd")

    @property
    def url(self) -> str:
        return f"{self.origin}{self.root}"

    def _prepare(self) -> None:
        super()._prepare()
        (self.folder / "vsftpd.conf").write_text(self._config())
        hand_over(self.folder)

    def _config(self) -> str:
        tls = "YES" if self.tls else "NO"
        return f"""\
listen=YES
listen_address={self.host}
listen_port={self.port}
run_as_launching_user=YES
seccomp_sandbox=NO
isolate=NO
isolate_network=NO
max_per_ip=0
port_enable=NO
anonymous_enable=YES
anon_root={self.root}
anon_umask=022
anon_world_readable_only=NO
write_enable=YES
anon_upload_enable=YES
anon_mkdir_write_enable=YES
anon_other_write_enable=YES
ssl_enable={tls}
allow_anon_ssl={tls}
force_anon_logins_ssl={tls}
force_anon_data_ssl={tls}
implicit_ssl={"YES" if self.tls == "implicit" else "NO"}
rsa_cert_file={self._certificates.cert_file}
rsa_private_key_file={self._certificates.key_file}
"""

    def _launch(self) -> None:
        self._spawn([self._program, "vsftpd.conf"], user=unprivileged_account().pw_name)
