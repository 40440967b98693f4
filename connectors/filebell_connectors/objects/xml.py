"""Reads listings as text. They are flat and machine-written, and a parser costs ten times more."""

import re
from functools import lru_cache
from xml.sax.saxutils import unescape

from filebell.model.errors import Unavailable

_ENTITY = re.compile(r"&(?:#x([0-9a-fA-F]+)|#([0-9]+)|\w+);")
_QUOTES = {"&quot;": '"', "&apos;": "'"}


def not_a_listing() -> Unavailable:
    return Unavailable("the store's reply is not a whole listing; check the endpoint and any proxy")


def elements(text: str, tag: str) -> list[str]:
    """The insides of a run of sibling elements."""
    start, end = text.find(f"<{tag}>"), text.rfind(f"</{tag}>")
    if start < 0:
        return []
    return _between(tag).split(text[start + len(tag) + 2 : end])


def value(text: str, tag: str) -> str:
    """The first such element's text, still escaped; empty if there is none."""
    start = text.find(f"<{tag}>")
    return text[start + len(tag) + 2 : text.find("</", start)] if start >= 0 else ""


def unescaped(text: str) -> str:
    return _ENTITY.sub(_character, text) if "&" in text else text


def _character(entity: re.Match[str]) -> str:
    if entity[1] or entity[2]:
        return chr(int(entity[1], 16) if entity[1] else int(entity[2]))
    return unescape(entity[0], _QUOTES)


@lru_cache
def _between(tag: str) -> re.Pattern[str]:
    return re.compile(rf"</{tag}>\s*<{tag}>")
