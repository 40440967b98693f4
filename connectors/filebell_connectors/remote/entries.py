"""What a folder holds."""

from typing import NamedTuple

from filebell.model.files import Stamp

FILE, FOLDER, LINK, OTHER, UNKNOWN, UNREADABLE = range(6)

Entry = tuple[str, int, int, int, str]
"""A name, and then the fields of `Info`: a plain tuple, as a scan makes one for every file."""


class Info(NamedTuple):
    kind: int
    size: int = 0
    modified_ns: int = 0
    detail: str = ""
    """A file's or folder's id in the store, a link's target, or why it is unreadable."""

    @property
    def stamp(self) -> Stamp:
        return stamp_of(self.size, self.modified_ns, self.detail)


def stamp_of(size: int, modified_ns: int, identity: str) -> Stamp:
    return Stamp.of(size, modified_ns, identity) if identity else Stamp.of(size, modified_ns)
