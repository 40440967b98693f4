from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from filebell.model.errors import ConfigError
from filebell.model.times import format_duration, format_time, parse_duration, parse_time


@pytest.mark.parametrize(
    ("written", "seconds"),
    [
        (5, 5),
        ("0.5", 0.5),
        ("250ms", 0.25),
        ("1h30m", 5400),
        (" 1H 30 M ", 5400),
        ("7d", 604800),
        (timedelta(minutes=2), 120),
    ],
)
def test_durations(written, seconds):
    assert parse_duration(written) == seconds


@pytest.mark.parametrize(
    "written",
    ["", "soon", "5x", "-1", "-5s", "1h30", "1e9", "nan", float("nan"), True, 10**400, []],
)
def test_what_is_no_duration_is_refused(written):
    with pytest.raises(ConfigError, match="duration"):
        parse_duration(written)


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.text("0123456789.-+ dhms:TZ\u0663", max_size=24))
def test_any_text_is_a_time_in_range_or_a_clear_error(text):
    with suppress(ConfigError):
        assert 0 <= parse_duration(text) < 4e9
    with suppress(ConfigError):
        assert abs(parse_time(text, 0)) < 3e11


def test_times():
    noon = datetime(2026, 12, 25, 12, tzinfo=UTC)
    assert parse_time("2026-12-25t13:00:00+01:00", 0) == parse_time(noon, 0) == noon.timestamp()
    assert parse_time("2h", 10_000) == 2800
    assert format_time(noon) == "2026-12-25T12:00:00Z"
    assert format_time(noon.timestamp() + 0.12) == "2026-12-25T12:00:00.120Z"
    assert list(map(format_duration, (0, 0.25, 5400, 90061))) == ["0s", "250ms", "1h30m", "1d1h"]
