"""A disk that can be full: a tmpfs where mounting is allowed, otherwise a limit on file size."""

import resource
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from campaign.nodes import Node

_ROOMY = "size=4g"


class Disk:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def __enter__(self) -> Self:
        self.folder.mkdir()
        self.is_mounted = self._mount("-t", "tmpfs", "-o", _ROOMY, "tmpfs")
        return self

    def __exit__(self, *_: object) -> None:
        if self.is_mounted:
            subprocess.run(["umount", "--lazy", self.folder], check=True)

    @contextmanager
    def full(self, nodes: Sequence[Node]) -> Iterator[None]:
        if self.is_mounted:
            # This is refused if the disk has grown since it was measured.
            while not self._mount("-o", f"remount,size={shutil.disk_usage(self.folder).used + 1}"):
                pass
        else:
            _limit_file_size(nodes, 512)
        try:
            yield
        finally:
            if self.is_mounted:
                self._mount("-o", f"remount,{_ROOMY}")
            else:
                _limit_file_size(nodes, resource.RLIM_INFINITY)

    def _mount(self, *arguments: str) -> bool:
        command = ["mount", *arguments, str(self.folder)]
        return subprocess.run(command, capture_output=True, check=False).returncode == 0


def _limit_file_size(nodes: Sequence[Node], size: int) -> None:
    for node in nodes:
        with suppress(ProcessLookupError):
            resource.prlimit(
                node.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY)
            )
