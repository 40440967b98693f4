import os
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from filebell.model.errors import ConfigError, Error
from filebell.model.locations import parse_location

CONNECTIONS = {
    "acme": parse_location("sftp://feeds@host", {"key_filename": "k"}),
    "lake": parse_location("s3://lake/raw"),
}


@pytest.mark.parametrize(
    ("written", "url", "path"),
    [
        ("in/", "file:///base/in", "/base/in"),
        ("./a:b", "file:///base/a:b", "/base/a:b"),
        ("file:///data/a%20b#?", "file:///data/a%20b#?", "/data/a%20b#?"),
        ("sftp://u:hunter2@host:22/data/in", "sftp://u@host:22/data/in", "/data/in"),
        ("SFTP://host/~/in/", "sftp://host/~/in", "in"),
        ("ftp://me%40corp@[::1]", "ftp://me%40corp@[::1]/~", ""),
        ("s3://bucket", "s3://bucket", ""),
        (" s3://bucket/in/a?b#c", "s3://bucket/in/a?b#c", "in/a?b#c"),
        ("abfss://c@a.dfs.core.windows.net/in", "abfss://c@a.dfs.core.windows.net/in", "in"),
        ("acme:outbox", "sftp://feeds@host/~/outbox", "outbox"),
        ("lake:../done", "s3://lake/done", "done"),
    ],
)
def test_locations(written, url, path):
    location = parse_location(written, connections=CONNECTIONS, base="/base")
    assert (location.url, location.path) == (url, path)


def test_home_and_a_connections_options():
    assert parse_location("~/in").path == os.path.expanduser("~/in")
    location = parse_location("acme:", {"timeout": 5}, connections=CONNECTIONS)
    assert location.options == {"key_filename": "k", "timeout": 5}


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        ("", "a location is"),
        ("s3://", "no bucket"),
        ("sftp://host:99999/in", "bad host or port"),
        ("sftp://user:hunter/2@host/in", "percent-encode"),
        ("acne:outbox", "did you mean 'acme'"),
        ("s3:/bucket", "s3://"),
        ("lake:../../x", "out of the bucket"),
        ("adl://store/in", "abfss://"),
    ],
)
def test_bad_locations_name_their_cause(written, cause):
    with pytest.raises(ConfigError, match=cause) as refusal:
        parse_location(written, connections=CONNECTIONS)
    assert "hunter" not in str(refusal.value)


def test_secrets_are_masked_in_any_error():
    location = parse_location(
        "sftp://u:p%40ssw0rd@h/in", {"client_kwargs": {"secret": "t0psecret"}}
    )
    assert location.password == "p@ssw0rd"
    text = str(Error(f"{location!r} p@ssw0rd t0psecret https://x?sig=abc&a AccountKey=k=;"))
    assert text.endswith("*** *** https://x?sig=***&a AccountKey=***;")
    assert "ssw0rd" not in text


@settings(derandomize=True, max_examples=400, deadline=None, database=None)
@given(
    st.sampled_from(["", "s3://", "sftp://", "x://"]), st.text("ab/:@.~%[]?# 1\udcf1", max_size=12)
)
def test_a_locations_url_names_the_same_place(scheme, rest):
    location = None
    with suppress(ConfigError):
        location = parse_location(scheme + rest)
    assert location is None or parse_location(location.url).url == location.url
