"""Wildcards with captures, and regular expressions that cannot run for ever."""

import logging
import math
import re
from collections.abc import Iterator
from functools import lru_cache

import regex

from filebell.model.errors import ConfigError

LONGEST_PATTERN = 4096
MOST_ALTERNATIVES = 1024
MATCH_TIMEOUT = 1.0
_MOST_REPEATS = 100_000

log = logging.getLogger("filebell")

_TOKEN = re.compile(
    r"(?P<escaped>\\.)|(?P<folders>(?<![^/])\*\*+/)|(?P<anything>\*\*+)|(?P<star>\*)|(?P<one>\?)"
    r"|(?P<set>\[[!^]?+\]?+[^]/]*\])|(?P<capture>\{ *[^\W\d]\w* *\})|(?P<plain>.)",
    re.S,
)
_FIXED = {"folders": "(?:.*/)?", "anything": ".*", "star": "[^/]*", "one": "[^/]"}

Token = tuple[str, str]
Captures = dict[str, str]


class Expression:
    """A regular expression that must match a whole name or path."""

    def __init__(self, text: str, ignore_case: bool) -> None:
        if len(text) > 16 * LONGEST_PATTERN:
            raise ConfigError("the expression is too long")
        if _spelled_out_repeats(text) > _MOST_REPEATS:
            raise ConfigError("the expression has too many counted repeats")
        try:
            self._compiled = regex.compile(text, regex.S | (regex.I if ignore_case else 0))
        except (regex.error, ValueError, KeyError, RecursionError) as error:
            raise ConfigError(f"not a valid pattern: {error}") from None
        self.text = text
        self.capture_names = frozenset(self._compiled.groupindex)

    def match(self, text: str, *, partial: bool = False) -> Captures | None:
        try:
            found = self._compiled.fullmatch(text, partial=partial, timeout=MATCH_TIMEOUT)
        except TimeoutError:
            log.warning("skipped %r: matching it took too long; simplify %r", text, self.text)
            return None
        if found is None:
            return None
        return {name: part for name, part in found.groupdict().items() if part is not None}


class Wildcard:
    """One wildcard whose `{a,b}` alternatives have been spelled out."""

    def __init__(self, tokens: list[Token], ignore_case: bool) -> None:
        self.text = "".join(text[-1] if kind == "escaped" else text for kind, text in tokens)
        self.has_folders = "/" in self.text
        self.prefix = "" if ignore_case else _literal_start(tokens)
        self._whole = Expression(_translate(tokens), ignore_case)
        self.capture_names = self._whole.capture_names
        self._folders, self._is_open_ended = _folder_expressions(tokens, ignore_case)

    def match(self, path: str) -> Captures | None:
        return self._whole.match(path if self.has_folders else path.rpartition("/")[2])

    def could_match_in(self, folder: str) -> bool:
        if not self.has_folders:
            return True
        names = folder.split("/")
        if len(names) > len(self._folders) and not self._is_open_ended:
            return False
        pairs = zip(self._folders, names, strict=False)
        return all(expression.match(name) is not None for expression, name in pairs)


@lru_cache(maxsize=1024)
def parse_wildcard(text: str, ignore_case: bool = False) -> tuple[Wildcard, ...]:
    """The wildcards that this text stands for; a path matches if any of them does."""
    if not 0 < len(text) <= LONGEST_PATTERN:
        raise ConfigError(f"a pattern has 1 to {LONGEST_PATTERN} characters")
    tokens = [(str(found.lastgroup), found[0]) for found in _TOKEN.finditer(text)]
    if text.startswith(("/", "./")):
        tokens = tokens[text.index("/") + 1 :]
    try:
        return tuple(Wildcard(choice, ignore_case) for choice in _spell_out(tokens))
    except ConfigError as error:
        raise ConfigError(f"{text!r}: {error}") from None


def match_any(wildcards: tuple[Wildcard, ...], path: str) -> Captures | None:
    for wildcard in wildcards:
        if (captures := wildcard.match(path)) is not None:
            return captures
    return None


def escape_wildcard(name: str) -> str:
    return re.sub(r"[][{}*?\\,]|^ | $", r"\\\g<0>", name)


def _spelled_out_repeats(expression: str) -> int:
    """At most this many copies does the engine make of one part; nested counts multiply."""
    repeats = re.findall(r"(\)?)\{([0-9]+)", expression)
    of_groups = math.prod(int(count) or 1 for group, count in repeats if group)
    return of_groups * max((int(count) for group, count in repeats if not group), default=1)


def _spell_out(tokens: list[Token]) -> Iterator[list[Token]]:
    pending, made = [tokens], 0
    while pending:
        tokens = pending.pop()
        if ("plain", "{") not in tokens:
            yield tokens
            continue
        start = tokens.index(("plain", "{"))
        choices, end = _choices(tokens, start)
        if (made := made + len(choices)) > MOST_ALTERNATIVES:
            raise ConfigError(f"more than {MOST_ALTERNATIVES} alternatives")
        pending += [tokens[:start] + choice + tokens[end:] for choice in reversed(choices)]


def _choices(tokens: list[Token], start: int) -> tuple[list[list[Token]], int]:
    choices: list[list[Token]] = [[]]
    depth = 0
    for index, token in enumerate(tokens[start + 1 :], start + 1):
        if depth == 0 and token == ("plain", "}"):
            if len(choices) == 1:
                raise ConfigError("braces hold a name, {day}, or choices, {csv,tsv}; or write \\{")
            return choices, index + 1
        if depth == 0 and token == ("plain", ","):
            choices.append([])
        elif choices[-1] or token != ("plain", " "):
            depth += (token == ("plain", "{")) - (token == ("plain", "}"))
            choices[-1].append(token)
    raise ConfigError("a { is never closed; write \\{ for the character itself")


def _translate(tokens: list[Token]) -> str:
    parts: list[str] = []
    named: set[str] = set()
    for kind, text in tokens:
        if kind == "capture":
            name = text.strip("{ }")
            parts.append(f"(?P={name})" if name in named else f"(?P<{name}>[^/]+?)")
            named.add(name)
        elif kind == "set":
            negation, members = ("^", text[2:-1]) if text[1] in "!^" else ("", text[1:-1])
            escaped = "".join(c if c == "-" else re.escape(c) for c in members)
            parts.append(f"(?!/)[{negation}{escaped}]")
        elif (kind, text) == ("plain", "["):
            raise ConfigError("a [ is never closed; write \\[ for the character itself")
        else:
            parts.append(_FIXED.get(kind) or re.escape(text[-1]))
    return "".join(parts)


def _literal_start(tokens: list[Token]) -> str:
    start = ""
    for kind, text in tokens:
        if kind not in ("plain", "escaped"):
            break
        start += text[-1]
    return start


def _folder_expressions(tokens: list[Token], ignore_case: bool) -> tuple[list[Expression], bool]:
    """An expression for each leading folder, and whether a `**` follows them."""
    expressions: list[Expression] = []
    segment: list[Token] = []
    for kind, text in tokens:
        if kind in ("folders", "anything"):
            return expressions, True
        if text[-1] == "/":
            expressions.append(Expression(_translate(segment), ignore_case))
            segment = []
        else:
            segment.append((kind, text))
    return expressions, False
