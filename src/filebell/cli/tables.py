"""Rows for people: aligned and coloured on a terminal, separated by tabs in a pipe."""

import sys
from collections.abc import Iterable, Sequence
from datetime import datetime

from filebell.cli.listings import human_time
from filebell.cli.output import print_lines, styled
from filebell.model.text import printable

_COLOURS = {
    "green": ("ok", "running", "succeeded", "resolved"),
    "yellow": ("paused", "stopped", "met", "new", "cancelled", "skipped"),
    "red": ("failing", "failed", "open"),
    "dim": ("disabled", "unknown", "scheduled", "ended", "pending", "-"),
}
_COLOUR_OF = {word: colour for colour, words in _COLOURS.items() for word in words}


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    cells = [
        ["-" if value in (None, "") else printable(str(value)) for value in row] for row in rows
    ]
    if not sys.stdout.isatty():
        print_lines("\t".join(row) for row in cells)
    elif cells:
        widths = [max(map(len, column)) for column in zip(headings, *cells, strict=True)]
        widths[-1] = 0
        print_lines([styled(_aligned(headings, widths, coloured=False), "bold")])
        print_lines(_aligned(row, widths, coloured=True) for row in cells)


def shown_time(moment: str | None) -> str | None:
    """An ISO time as it is, or on a terminal in local time."""
    if moment is None or not sys.stdout.isatty():
        return moment
    return human_time(datetime.fromisoformat(moment))


def _aligned(row: Sequence[str], widths: Sequence[int], *, coloured: bool) -> str:
    return "  ".join(
        styled(cell.ljust(width), _COLOUR_OF.get(cell) if coloured else None)
        for cell, width in zip(row, widths, strict=True)
    )
