"""Listeners, what they have seen, and their events."""

from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, Table, Text
from sqlalchemy import UniqueConstraint as Unique

from filebell.state.schema.base import AnyText, Json, Serial, Time, metadata, partial_index

listeners = Table(
    "listeners",
    metadata,
    Column("name", AnyText, primary_key=True),
    Column("location", AnyText, nullable=False),
    Column("owner", Text),
    Column("is_paused", Boolean, nullable=False, default=False),
    Column("met_at", Time),
    Column("failed_at", Time),
    Column("stopped_at", Time),
    Column("last_scan", Time),
    Column("last_good_scan", Time),
    Column("next_scan", Time),
    Column("scan_seconds", Double),
    Column("file_count", BigInteger),
    Column("failures", Integer, nullable=False, default=0),
    Column("error", AnyText),
    Column("unreadable", Json),
    Column("failed_scans", BigInteger, nullable=False, default=0),
)

scan_requests = Table(
    "scan_requests",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("listener", AnyText, nullable=False, index=True),
    Column("paths", Json),
    sqlite_autoincrement=True,
)

snapshots = Table(
    "snapshots",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("listener", AnyText, nullable=False),
    Column("location", AnyText, nullable=False),
    Column("selection", Json),
    Column("baseline_since", Time),
    Column("memo", Json),
    Unique("listener", "location"),
    sqlite_autoincrement=True,
)

pages = Table(
    "pages",
    metadata,
    Column("snapshot", BigInteger, primary_key=True),
    Column("digest", BigInteger, primary_key=True),
    Column("is_intact", Boolean, nullable=False),
    sqlite_with_rowid=False,
)

entries = Table(
    "entries",
    metadata,
    Column("snapshot", BigInteger, primary_key=True),
    Column("path", AnyText, primary_key=True),
    Column("page", BigInteger, nullable=False),
    Column("size", BigInteger, nullable=False),
    Column("modified_ns", BigInteger, nullable=False),
    Column("version", AnyText, nullable=False),
    Column("since", Time, nullable=False),
    # NULL: never reported. Empty: reported as it is now. Otherwise the reported stamp, as JSON.
    Column("reported", Text),
    Column("hold", Text),
    Column("held_since", Time),
    Column("due", Time),
    Column("gate", AnyText),
    Column("is_indicator", Boolean, nullable=False),
    Column("released_by", Time),
    Index("entries_by_page", "snapshot", "page", "path"),
    sqlite_with_rowid=False,
)
_entry = entries.c
partial_index("entries_by_due", _entry.snapshot, _entry.due, where=_entry.due.is_not(None))
partial_index(
    "entries_held",
    _entry.snapshot,
    _entry.modified_ns,
    _entry.path,
    where=_entry.hold.is_not(None),
)
partial_index(
    "entries_by_gate",
    _entry.snapshot,
    _entry.gate,
    _entry.is_indicator,
    where=_entry.gate.is_not(None),
)

takings = Table(
    "takings",
    metadata,
    Column("snapshot", BigInteger, primary_key=True),
    Column("path", AnyText, primary_key=True),
    Column("taker", Text, primary_key=True),
    Column("outcome", Text),
    Column("stale_version", AnyText),
    sqlite_with_rowid=False,
)

events = Table(
    "events",
    metadata,
    Column("seq", Serial, primary_key=True),
    Column("id", Text, nullable=False),
    Column("listener", AnyText, nullable=False),
    Column("kind", Text, nullable=False),
    Column("time", Time, nullable=False),
    Column("is_muted", Boolean, nullable=False),
    Column("source", AnyText, nullable=False),
    Column("path", AnyText, nullable=False),
    Column("size", BigInteger, nullable=False),
    Column("modified_ns", BigInteger, nullable=False),
    Column("version", AnyText, nullable=False),
    Column("is_folder", Boolean, nullable=False),
    Column("captures", Json),
    Column("indicator", Json),
    Index("events_by_listener", "listener", "seq"),
    Index("events_by_path", "listener", "path"),
    Index("events_by_time", "time", "seq"),
    sqlite_autoincrement=True,
)

subscriptions = Table(
    "subscriptions",
    metadata,
    Column("subscriber", AnyText, primary_key=True),
    Column("listener", AnyText, primary_key=True),
    Column("position", BigInteger, nullable=False),
)
