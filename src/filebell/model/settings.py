"""The base of everything that users configure, and its error messages."""

import difflib
from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated, Any, Self, get_args
from zoneinfo import ZoneInfo, available_timezones

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationError,
    model_validator,
)
from pydantic_core import ErrorDetails, PydanticCustomError

from filebell.model.errors import ConfigError
from filebell.model.times import parse_duration


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A suffix for a message, empty if nothing is close."""
    close = difflib.get_close_matches(word.strip().lower(), list(choices), n=1)
    return f"; did you mean {close[0]!r}?" if close else ""


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _folded(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _zone_name(name: str) -> str:
    zones = {zone.lower(): zone for zone in available_timezones()}
    if (zone := zones.get(name.strip().lower())) is None:
        raise ConfigError(f"unknown time zone {name!r}{did_you_mean(name, zones.values())}")
    return ZoneInfo(zone).key


OneOrMany = BeforeValidator(_listed)
AnyCase = BeforeValidator(_folded)
Duration = Annotated[float, BeforeValidator(parse_duration)]
Words = Annotated[tuple[str, ...], OneOrMany]
ZoneName = Annotated[str, AfterValidator(_zone_name)]


class Settings(BaseModel):
    """Frozen, strict about unknown keys, and silent about values, which may be secrets."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", hide_input_in_errors=True, defer_build=True
    )

    @classmethod
    def parse(cls, values: Mapping[str, Any], where: str = "") -> Self:
        """Raise one `ConfigError` with a line for each problem, as `where.key: cause`."""
        try:
            return cls.model_validate(dict(values))
        except ValidationError as invalid:
            problems = invalid.errors(include_input=False)
            raise ConfigError("\n".join(cls._explain(p, where) for p in problems)) from None

    @model_validator(mode="before")
    @classmethod
    def _is_table(cls, value: object) -> object:
        if not isinstance(value, Mapping | cls):
            raise PydanticCustomError("table", "must be a table of keys and values")
        return value

    @classmethod
    def _explain(cls, problem: ErrorDetails, where: str) -> str:
        steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in problem["loc"])
        key = (where + "".join(steps)).removeprefix(".")
        if problem["type"] == "extra_forbidden":
            cause = "unknown key" + did_you_mean(str(problem["loc"][-1]), _keys(cls, set()))
        elif problem["type"] == "missing":
            cause = "this key is required"
        else:
            cause = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
        return f"{key}: {cause}" if key else cause


def _keys(annotation: object, visited: set[object]) -> Iterator[str]:
    """The keys of a settings class and of all that are nested in it."""
    if isinstance(annotation, type) and issubclass(annotation, Settings):
        if annotation not in visited:
            visited.add(annotation)
            for name, field in annotation.model_fields.items():
                yield field.alias or name
                yield from _keys(field.annotation, visited)
    else:
        for argument in get_args(annotation):
            yield from _keys(argument, visited)
