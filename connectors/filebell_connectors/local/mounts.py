"""Which file system a path is on, and what can be trusted there."""

import os
import re
from stat import S_ISREG
from typing import NamedTuple

import psutil

from filebell.model.files import Stamp

_NETWORK = re.compile(
    r"nfs|cifs|smb|fuse$|fuse\.|9p|ceph|gluster|lustre|afs|afp|gpfs|virtiofs|vboxsf|davfs|webdav"
    r"|autofs|beegfs|macfuse|drvfs"
)
# Elsewhere inode numbers may be made up anew at each mount, which would look like updates.
_LASTING_INODES = ("ext", "xfs", "btrfs", "zfs", "tmpfs", "f2fs", "apfs", "hfs", "ufs")


class Mount(NamedTuple):
    point: str
    kind: str

    @property
    def is_network(self) -> bool:
        return _NETWORK.match(self.kind) is not None


class Mounts:
    """Reading the mount table is slow beside a small scan, so answers are kept by device."""

    def __init__(self) -> None:
        self._lasting_inodes: dict[int, bool] = {}

    def table(self) -> dict[str, Mount]:
        found = (Mount(part.mountpoint, part.fstype) for part in psutil.disk_partitions(all=True))
        return {mount.point: mount for mount in found}

    def holding(self, path: str) -> Mount:
        table, path = self.table(), os.path.realpath(path)
        while path not in table and path != "/":
            path = os.path.dirname(path)
        return table.get(path, Mount("/", ""))

    def below(self, root: str) -> set[str]:
        """The mount points below a folder, by their paths there. It finds bind mounts too, which
        may be on the same device as their parents."""
        start = os.path.join(os.path.realpath(root), "")
        return {point.removeprefix(start) for point in self.table() if point.startswith(start)}

    def has_lasting_inodes(self, device: int, path: str) -> bool:
        if device not in self._lasting_inodes:
            self._lasting_inodes[device] = self.holding(path).kind.startswith(_LASTING_INODES)
        return self._lasting_inodes[device]

    def stamp(self, status: os.stat_result, path: str) -> Stamp | None:
        """None for what is not a regular file."""
        if not S_ISREG(status.st_mode):
            return None
        inode = status.st_ino if self.has_lasting_inodes(status.st_dev, path) else 0
        return Stamp.of(status.st_size, status.st_mtime_ns, inode)
