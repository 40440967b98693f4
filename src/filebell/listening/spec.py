"""What one listener is to watch, and by which rules."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from filebell.model.errors import ConfigError
from filebell.model.locations import Location
from filebell.model.rules import Rules
from filebell.model.wildcards import parse_wildcard

_PATTERN_KEYS = ("pattern", "regex", "path_regex")


@dataclass(frozen=True, slots=True)
class ListenerSpec:
    name: str
    location: Location
    rules: Rules
    hidden: tuple[str, ...] = ()
    """Folders below the source that are never scanned, because filebell moves files there."""

    @classmethod
    def parse(
        cls, location: Location, rules: Mapping[str, Any], name: str | None = None, where: str = ""
    ) -> Self:
        """The name defaults to the location. `where` is the key that errors begin with."""
        name = name or location.url
        has_pattern = any(rules.get(key) for key in _PATTERN_KEYS)
        if not has_pattern and ("*" in location.name or "?" in location.name):
            parse_wildcard(location.name)
            location, rules = location.parent, {**rules, "pattern": location.name}
        parsed = Rules.parse(rules, where)
        if parsed.queue and location.scheme != "s3":
            key = f"{where}.queue".removeprefix(".")
            raise ConfigError(f"{key}: only an s3:// source can have a queue; drop the key")
        return cls(name, location, parsed)
