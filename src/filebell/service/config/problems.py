"""Gathers a config's errors, so that all are reported at once."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from filebell.model.errors import ConfigError


class InvalidConfig(ConfigError):
    """Has a line for each problem, as `key: cause`."""


class Problems:
    def __init__(self) -> None:
        self.lines: list[str] = []

    def add(self, key: str, cause: str) -> None:
        self.lines.append(f"{key}: {cause}")

    def extend(self, lines: Iterable[str]) -> None:
        self.lines += lines

    @contextmanager
    def at(self, key: str = "") -> Iterator[None]:
        """Note a `ConfigError` and go on. Without `key`, its lines name their own."""
        try:
            yield
        except ConfigError as error:
            self.lines += (f"{key}: {line}" if key else line for line in str(error).split("\n"))

    def raise_any(self) -> None:
        if self.lines:
            raise InvalidConfig("\n".join(dict.fromkeys(self.lines)))
