"""With `folders`: adds a listing's files up to one stamp for each matching folder."""

from collections import defaultdict

from filebell.model.files import UNFINISHED, Stamp
from filebell.model.selection import Selection
from filebell.model.temporary import is_upload_under_way
from filebell.sources.folders import FolderSum
from filebell.sources.listing import Files


class FolderItems:
    def __init__(self, selection: Selection, has_checksums: bool) -> None:
        self._selection = selection
        self._has_checksums = has_checksums
        # An indicator says that the folder is complete, whatever lies in it.
        self._minds_uploads = selection.rules.ignore_temporary and not selection.indicator
        self._sums: defaultdict[str, FolderSum] = defaultdict(FolderSum)
        self._contents: defaultdict[str, FolderSum] = defaultdict(FolderSum)
        self._unfinished: set[str] = set()
        self._indicators: dict[str, Stamp] = {}

    def holds(self, path: str) -> bool:
        return self._item_of(path) is not None

    def add(self, files: Files) -> None:
        for path, stamp in files.items():
            if (item := self._item_of(path)) is None:
                continue
            if (role := self._selection.role(path)) and role.is_indicator:
                self._indicators[path] = stamp
                continue
            name = path.removeprefix(f"{item}/")
            self._sums[item].add(name, stamp.native)
            if self._has_checksums:
                self._contents[item].add(name, stamp)
            if stamp.checksum == UNFINISHED or (self._minds_uploads and is_upload_under_way(name)):
                self._unfinished.add(item)

    def finish(self, unreadable: dict[str, str]) -> dict[str, Stamp]:
        """The items and their indicators. One with an unreadable part is unreadable as a whole."""
        for path, reason in list(unreadable.items()):
            if (item := self._selection.item_of(path)) is not None:
                unreadable.setdefault(item, reason)
                self._sums.pop(item, None)
        return self._indicators | {item: self._stamp(item) for item in self._sums}

    def _stamp(self, item: str) -> Stamp:
        stamp = self._sums[item].stamp
        if item in self._unfinished:
            return stamp.with_checksum(UNFINISHED)
        return (
            stamp.with_checksum(self._contents[item].stamp.version)
            if self._has_checksums
            else stamp
        )

    def _item_of(self, path: str) -> str | None:
        return self._selection.item_of(path.rpartition("/")[0])
