"""Servers that serve a folder of this machine."""

import os
import pwd
import tempfile
from pathlib import Path

from localservers.processes import is_root, run
from localservers.server import Server


def unprivileged_account() -> pwd.struct_passwd:
    """Root is never denied a file, so root's servers act as `nobody`."""
    return pwd.getpwnam("nobody") if is_root() else pwd.getpwuid(os.geteuid())


def hand_over(path: Path) -> None:
    account = unprivileged_account()
    if is_root():
        run("chown", "-hR", f"{account.pw_uid}:{account.pw_gid}", path)


class DiskServer(Server):
    @property
    def root(self) -> Path:
        """The folder that `url` names."""
        return self.folder / "files"

    def url_of(self, path: Path) -> str:
        return "/".join([self.url.rstrip("/"), *path.relative_to(self.root).parts])

    def new_folder(self) -> Path:
        """An empty folder below `root` that the server may write to."""
        folder = Path(tempfile.mkdtemp(dir=self.root))
        folder.chmod(0o755)
        hand_over(folder)
        return folder

    def hand_over(self, path: Path) -> None:
        """Let the server change what the caller has written at and below the path."""
        hand_over(path)

    def _prepare(self) -> None:
        self.folder.chmod(0o711)
        self.root.mkdir()
        hand_over(self.root)
