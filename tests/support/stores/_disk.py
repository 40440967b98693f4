"""For stores that are, or serve, a folder on this machine."""

import os
from contextlib import contextmanager

from tests.support.stores import Store


class DiskStore(Store):
    def __init__(self, root, url, options):
        self.root, self.url, self.options = root, url, options
        self._make_folder(root)

    def _make_folder(self, folder):
        # The server may run as another account, and must be able to move files.
        if not folder.exists():
            self._make_folder(folder.parent)
            folder.mkdir()
            folder.chmod(0o777)

    def put(self, path, data=b"data"):
        file = self.root / path
        self._make_folder(file.parent)
        file.write_bytes(data)

    def delete(self, path):
        (self.root / path).unlink()

    def contents(self):
        files = (file for file in self.root.rglob("*") if file.is_file())
        return {str(file.relative_to(self.root)): file.read_bytes() for file in files}

    def set_modified(self, path, seconds):
        os.utime(self.root / path, (seconds, seconds))

    @contextmanager
    def denied(self, folder):
        (self.root / folder).chmod(0)
        try:
            yield
        finally:
            (self.root / folder).chmod(0o777)
