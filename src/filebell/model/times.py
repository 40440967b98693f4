"""Durations and instants as people write them. Inside filebell both are seconds, as floats."""

import re
from datetime import UTC, date, datetime, timedelta, tzinfo

from filebell.model.errors import ConfigError

NANOSECONDS = 1_000_000_000
LONGEST_DURATION = 36500 * 86400.0

_UNITS = {"d": 86400.0, "h": 3600.0, "m": 60.0, "s": 1.0, "ms": 0.001}
_NUMBER = r"(?:[0-9]{1,15}(?:\.[0-9]{0,9})?|\.[0-9]{1,9})"
_PART = re.compile(rf"({_NUMBER}) *(ms|[dhms]) *")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def parse_duration(value: object) -> float:
    seconds = _seconds_in(value)
    if seconds is None:
        raise ConfigError(
            f"{value!r} is not a duration; write seconds, or 250ms, 30s, 5m, 1h30m, 7d"
        )
    if not 0 <= seconds <= LONGEST_DURATION:
        raise ConfigError(f"{value!r} is out of range; a duration lies between 0 and 100 years")
    return float(seconds)


def _seconds_in(value: object) -> float | None:
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, int | float) and not isinstance(value, bool):
        return value
    if not isinstance(value, str):
        return None
    text = value.strip().lower()
    if re.fullmatch(f"-?{_NUMBER}", text):
        return float(text)
    if not text or _PART.sub("", text):
        return None
    return sum(float(number) * _UNITS[unit] for number, unit in _PART.findall(text))


def format_duration(seconds: float) -> str:
    """The two largest units, such as `1h30m`."""
    if 0 < seconds < 0.95:
        return f"{round(seconds * 1000)}ms"
    if seconds < 60:
        return f"{round(seconds, 1):g}s"
    rest, parts = round(seconds), []
    for unit in "dhms":
        count, rest = divmod(rest, int(_UNITS[unit]))
        if count:
            parts.append(f"{count}{unit}")
    return "".join(parts[:2])


def parse_time(value: object, now: float, zone: tzinfo | None = None) -> float:
    """An ISO date or time (in `zone`, or else local, unless it says), or a duration ago."""
    if isinstance(value, date):
        value = value.isoformat()
    try:
        moment = datetime.fromisoformat(str(value).strip().upper())
    except ValueError:
        if _seconds_in(value) is None:
            raise ConfigError(
                f"{value!r} is not a time; write 2026-12-25, 2026-12-25T10:00:00Z, "
                "or a duration ago such as 2h"
            ) from None
        return now - parse_duration(value)
    if not 1900 <= moment.year <= 9000:
        raise ConfigError(f"{value!r} is out of range; the year lies between 1900 and 9000")
    return moment.replace(tzinfo=moment.tzinfo or zone).timestamp()


def to_datetime(seconds: float) -> datetime:
    return datetime_from_ns(round(seconds * 1_000_000) * 1000)


def datetime_from_ns(nanoseconds: int) -> datetime:
    return _EPOCH + timedelta(microseconds=nanoseconds // 1000)


def ns_from_datetime(moment: datetime) -> int:
    return (moment - _EPOCH) // timedelta(microseconds=1) * 1000


def format_time(moment: datetime | float) -> str:
    """ISO 8601 in UTC, with milliseconds unless they are zero."""
    if not isinstance(moment, datetime):
        moment = to_datetime(moment)
    text = moment.astimezone(UTC).isoformat(timespec="milliseconds")
    return text.removesuffix("+00:00").removesuffix(".000") + "Z"
