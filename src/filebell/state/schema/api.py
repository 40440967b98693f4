"""What the HTTP API has defined, and the sums that spare it from reading all of history."""

from sqlalchemy import BigInteger, Column, Table, Text

from filebell.state.schema.base import AnyText, Json, Time, metadata

definitions = Table(
    "definitions",
    metadata,
    Column("kind", Text, primary_key=True),
    Column("name", AnyText, primary_key=True),
    Column("keys", Json, nullable=False),
    Column("created", Time, nullable=False),
)

event_counts = Table(
    "event_counts",
    metadata,
    Column("listener", AnyText, primary_key=True),
    # Hours since the epoch, for the last two days; -1 for all time.
    Column("hour", BigInteger, primary_key=True),
    Column("kind", Text, primary_key=True),
    Column("count", BigInteger, nullable=False),
    sqlite_with_rowid=False,
)

# Each listener's latest event that has been pruned.
pruned_events = Table(
    "pruned_events",
    metadata,
    Column("listener", AnyText, primary_key=True),
    Column("seq", BigInteger, nullable=False),
)
