"""Lists FTP folders, and tells a missing one from a refused one: FTP has one code for both.

A folder is entered and then listed without a name, as servers expand wildcards in LIST.
"""

import ftplib
import marshal
import posixpath
import re
import tempfile
from collections.abc import Iterator
from datetime import UTC, datetime

from filebell.model.errors import Denied, Missing, StoreError, Unavailable
from filebell.model.files import join_path
from filebell_connectors.ftp.control import REFUSED, Control, is_unsupported
from filebell_connectors.ftp.listings import parse_facts, parse_list_line, parse_time, split_lines
from filebell_connectors.remote.entries import FILE, FOLDER, LINK, UNREADABLE, Entry
from filebell_connectors.remote.faults import Faults, one_line
from filebell_connectors.remote.session import in_batches

# Only at the end of the reply, so that a name that the server repeats does not count.
SAYS_DENIED = re.compile(r"(denied|not permitted|privileges|forbidden)\W*$", re.I)
SAYS_MISSING = re.compile(
    r"(no such file or directory|not a directory|not found|find the (file|path) specified)\W*$",
    re.I,
)
_SAYS_EMPTY = re.compile(r"[45]50 no files", re.I)
_SAYS_INCOMPLETE = re.compile(r"failed to open dir|(permission|access) denied", re.I)
_SAYS_TRUNCATED = re.compile(r"output truncated", re.I)


class Folders:
    def __init__(self, control: Control, faults: Faults) -> None:
        self.home = control.folder()
        self.has_facts = not control.features.isdisjoint({"MLST", "MLSD"})
        self.has_times = True
        self._control = control
        self._faults = faults

    def whole(self, path: str) -> str:
        return path if path.startswith("/") else posixpath.normpath(join_path(self.home, path))

    def can_enter(self, folder: str) -> bool:
        try:
            self._control.ask("CWD", self.whole(folder))
        except ftplib.error_perm:
            return False
        return True

    def enter(self, folder: str) -> None:
        try:
            self._control.ask("CWD", self.whole(folder))
        except ftplib.error_perm as error:
            raise self._why_not(folder, error) from None

    def entries(self, folder: str) -> Iterator[Entry]:
        self.enter(folder)
        if self.has_facts:
            try:
                return (yield from self._parsed(folder, "MLSD"))
            except ftplib.error_perm as error:
                if not is_unsupported(error):
                    raise
                self.has_facts = False
        return (yield from self._with_exact_times(folder))

    def find(self, path: str) -> Entry | None:
        """The last resort: it lists the whole parent."""
        parent, name = posixpath.split(self.whole(path))
        try:
            self.enter(parent)
        except Missing:
            return None
        entries = self._parsed(parent, "MLSD") if self.has_facts else self._listed(parent)
        # To its end, or the transfer would be left open.
        return next(iter([entry for entry in entries if entry[0] == name]), None)

    def modified(self, path: str) -> int | None:
        """None if the server has no MDTM."""
        if self.has_times:
            try:
                return parse_time(self._control.ask("MDTM", self.whole(path))[4:])
            except ValueError:
                return None
            except ftplib.error_perm as error:
                if not is_unsupported(error):
                    raise
                self.has_times = False
        return None

    def _why_not(self, folder: str, error: Exception) -> StoreError:
        if SAYS_DENIED.search(str(error)) or self.whole(folder) == "/":
            return self._faults.denied(folder, error)
        # Some servers say "no such file" of a folder that they will not open.
        try:
            found = self.find(folder)
        except (Denied, ftplib.error_perm):
            if not SAYS_MISSING.search(str(error)):
                return self._faults.denied(folder, error)
            found = None
        if found and found[1] in (FOLDER, LINK):
            return self._faults.denied(folder, error)
        return self._faults.missing(folder)

    def _with_exact_times(self, folder: str) -> Iterator[Entry]:
        doubtful: dict[str, str] = {}
        for entry in _set_aside(self._listed(folder)):
            name, kind, size, _, _ = entry
            if kind != FILE or re.search("[\r\n\0]", name):
                yield entry
                continue
            try:
                modified = self.modified(join_path(folder, name))
            except ftplib.error_perm as error:
                doubtful[name] = f"the server lists it, but gives no time ({one_line(error)})"
            else:
                yield entry if modified is None else (name, kind, size, modified, "")
        if doubtful:
            # Those that are no longer listed have simply gone.
            names = (entry[0] for entry in self._listed(folder))
            yield from [
                (name, UNREADABLE, 0, 0, doubtful[name]) for name in names if name in doubtful
            ]

    def _listed(self, folder: str) -> Iterator[Entry]:
        """Without -a many servers leave out dot files; others take it for a name.

        Which it is cannot be remembered: a file may arrive between the two listings.
        """
        is_empty = True
        try:
            for entry in self._parsed(folder, "LIST -a"):
                is_empty = False
                yield entry
        except REFUSED as error:
            may_pass = isinstance(error, ftplib.error_temp) and not SAYS_MISSING.search(str(error))
            if may_pass or not is_empty:
                raise
        if is_empty:
            yield from self._parsed(folder, "LIST")

    def _parsed(self, folder: str, command: str) -> Iterator[Entry]:
        now = datetime.now(UTC)
        try:
            for line in map(self._control.decode, split_lines(self._control.fetch(command))):
                if entry := parse_facts(line) if command == "MLSD" else parse_list_line(line, now):
                    yield entry
        except ValueError as error:
            raise Unavailable(
                f"cannot read the listing of {self._faults.url(folder)}: {error}; "
                "have the server offer MLSD, or list in the Unix or DOS style"
            ) from None
        except REFUSED as error:
            if not _SAYS_EMPTY.match(str(error)):
                raise
        else:
            self._require_whole(folder, self._control.last_reply)

    def _require_whole(self, folder: str, reply: str) -> None:
        if _SAYS_TRUNCATED.search(reply):
            raise Denied(
                f"the server lists only a part of {self._faults.url(folder)} ({one_line(reply)}); "
                "move files out of it, or have the limit raised (LimitRecursion in Pure-FTPd)"
            )
        if _SAYS_INCOMPLETE.search(reply):
            raise self._faults.denied(folder, reply)


def _set_aside(entries: Iterator[Entry]) -> Iterator[Entry]:
    """Read all before giving any, as the server takes no command during a transfer."""
    with tempfile.SpooledTemporaryFile(1024 * 1024) as spool:
        sizes = [spool.write(marshal.dumps(batch)) for batch in in_batches(entries)]
        spool.seek(0)
        for size in sizes:
            yield from marshal.loads(spool.read(size))
