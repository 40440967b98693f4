"""One login to a store whose client blocks and does one thing at a time."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import AbstractContextManager
from itertools import islice

from filebell.model.errors import Error
from filebell_connectors.remote.entries import FOLDER, Entry, Info
from filebell_connectors.remote.faults import Faults

_BATCH = 1000

Write = Callable[[bytes], object]


class Session(ABC):
    """The methods are those of `FolderStore`. All but `abort` run in the session's own thread."""

    times_itself = False
    """Its sockets have the timeout, so a call may last as long as it makes progress."""

    def __init__(self, faults: Faults) -> None:
        self.faults = faults

    @abstractmethod
    def open(self) -> None: ...

    def abort(self) -> None:  # noqa: B027
        """From any thread, and without blocking: make the call under way fail."""

    def close(self) -> None:  # noqa: B027
        """Let go of everything, without a word to the server."""

    @abstractmethod
    def explain(self, error: Exception, path: str) -> Error:
        """Make uniform what the client raised in a call about this path."""

    @abstractmethod
    def entries(self, folder: str) -> Generator[list[Entry]]: ...

    def check(self, folder: str) -> None:
        if not (found := self.look(folder, True)) or found.kind != FOLDER:
            raise self.faults.missing(folder)

    @abstractmethod
    def look(self, path: str, follow_links: bool) -> Info | None: ...

    def identify(self, folder: str) -> str:
        return ""

    @abstractmethod
    def download(self, path: str) -> Generator[bytes]: ...

    @abstractmethod
    def upload(self, path: str) -> AbstractContextManager[Write]: ...

    @abstractmethod
    def rename(self, path: str, target: str, replace: bool) -> None: ...

    @abstractmethod
    def delete(self, path: str) -> None: ...

    @abstractmethod
    def make_folder(self, folder: str) -> None: ...

    @abstractmethod
    def remove_folder(self, folder: str) -> None: ...


def in_batches(entries: Iterable[Entry]) -> Iterator[list[Entry]]:
    rest = iter(entries)
    while batch := list(islice(rest, _BATCH)):
        yield batch
