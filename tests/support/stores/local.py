import errno
import os
from contextlib import contextmanager
from unittest import mock

from tests.support.stores._disk import DiskStore


class LocalStore(DiskStore):
    def denied(self, folder):
        if os.geteuid():
            return super().denied(folder)
        real_open, refused = os.open, str(self.root / folder)

        # No mode keeps root out, so answer as the kernel answers everyone else.
        def guarded(path, *arguments, **keywords):
            if path == refused:
                raise PermissionError(errno.EACCES, "Permission denied", path)
            return real_open(path, *arguments, **keywords)

        return mock.patch("os.open", guarded)

    @contextmanager
    def outage(self):
        away = self.root.rename(self.root.with_name("away"))
        home, self.root = self.root, away
        try:
            yield
        finally:
            self.root = away.rename(home)


@contextmanager
def open_store(request, tmp_path):
    yield LocalStore(tmp_path / "in", str(tmp_path / "in"), {})
