"""What hot folders remember beyond their jobs."""

from sqlalchemy import BigInteger, Column, Index, Table

from filebell.state.schema.base import AnyText, Time, metadata

# The versions that flows with `purge_after` have put in `done` and `results`.
placed_files = Table(
    "placed_files",
    metadata,
    Column("flow", AnyText, primary_key=True),
    Column("url", AnyText, primary_key=True),
    Column("time", Time, nullable=False),
    Column("size", BigInteger, nullable=False),
    Column("modified_ns", BigInteger, nullable=False),
    Column("version", AnyText, nullable=False),
    Index("placed_files_by_time", "flow", "time"),
    sqlite_with_rowid=False,
)
