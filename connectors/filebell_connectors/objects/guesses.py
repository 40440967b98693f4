"""Guesses where a listing will be some replies from now, so that a first scan can be split too.

The part of the keys that changes is read as a number, in the digits that the keys use there. A bad
guess costs one request, and never a key.
"""

import string
from collections.abc import Iterator, Sequence
from itertools import count, takewhile

_PRECISION = 3


def keys_ahead(earlier: str, latest: str, sample: Sequence[str], stride: int) -> Iterator[str]:
    """Rising keys, `stride` times as far apart as `earlier` and `latest` are."""
    alike = takewhile(lambda pair: pair[0] == pair[1], zip(earlier, latest, strict=False))
    start = end = len(list(alike))
    shortest = min(len(earlier), len(latest), start + _PRECISION)
    while end < shortest and (earlier[end] + latest[end]).isalnum():
        end += 1
    digits = _digits([key[start:end] for key in (earlier, latest, *sample)])
    while start and latest[start - 1] in digits:
        start -= 1
    here = _number(latest[start:end], digits)
    step = (here - _number(earlier[start:end], digits)) * stride
    if step <= 0:
        return
    for number in count(here + step, step):
        if number >= len(digits) ** (end - start):
            return
        yield latest[:start] + _text(number, digits, end - start)


def _digits(windows: list[str]) -> str:
    seen = set(filter(str.isalnum, set("".join(windows))))
    if not seen.isdisjoint(string.digits):
        seen.update(string.digits)
    return "".join(sorted(seen))


def _number(text: str, digits: str) -> int:
    number = 0
    for character in text:
        number = number * len(digits) + digits.index(character)
    return number


def _text(number: int, digits: str, width: int) -> str:
    base = len(digits)
    return "".join(digits[number // base**place % base] for place in reversed(range(width)))
