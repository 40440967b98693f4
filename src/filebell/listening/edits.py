"""Changes to entries within one transaction, stored so that no digest hides them."""

from filebell.model.entries import ABSENT, LOOSE, Entry
from filebell.state import entries, snapshots
from filebell.state.sql import Txn


class Edits:
    def __init__(self, txn: Txn, snapshot: int) -> None:
        self._txn = txn
        self._snapshot = snapshot
        self._changed: dict[str, Entry] = {}
        self._removed: list[str] = []
        self.pages: dict[int, bool] = {}
        """Whether each touched page is intact."""

    def replace(self, before: Entry | None, after: Entry | None) -> None:
        if before == after:
            return
        if after:
            self._changed[after.path] = after
            if after.page == LOOSE:
                self.pages[LOOSE] = False
        elif before:
            self._removed.append(before.path)
        if before and before.page != ABSENT and (after is None or after.page != before.page):
            self.pages[before.page] = False

    def store(self) -> None:
        entries.put(self._txn, self._snapshot, self._changed.values())
        entries.remove(self._txn, self._snapshot, self._removed)
        snapshots.put_pages(self._txn, self._snapshot, self.pages)
