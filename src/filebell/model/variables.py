"""Text from a config file in which `${…}` has been replaced."""

from collections.abc import Iterable
from typing import NamedTuple, Self


class Piece(NamedTuple):
    text: str
    written: str | None = None
    """The `${…}` that this piece replaces; None for text that the file itself holds."""


class Expanded(str):
    """The final text, which remembers which parts of it came from outside the file.

    Those parts are never read as a template, stored or shown. A settings field that must tell
    them apart needs a plain validator, since pydantic turns this into an ordinary `str`.
    """

    pieces: tuple[Piece, ...]

    def __new__(cls, pieces: Iterable[Piece]) -> Self:
        pieces = tuple(pieces)
        expanded = super().__new__(cls, "".join(piece.text for piece in pieces))
        expanded.pieces = pieces
        return expanded

    def __getnewargs__(self) -> tuple[tuple[Piece, ...]]:  # type: ignore[override]
        return (self.pieces,)

    @property
    def written(self) -> str:
        return "".join(piece.written or piece.text for piece in self.pieces)
