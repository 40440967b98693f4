"""What the query modules share."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import TypeVar

from sqlalchemy import Connection, Insert, Table
from sqlalchemy.dialects import sqlite

Txn = Connection
"""A transaction. Layers above the state only pass it on."""

T = TypeVar("T")

_MOST_PARAMETERS = 2000


def announce(txn: Txn, topic: str) -> None:
    """Once this transaction commits, wake those who follow the topic, in every process."""
    txn.info.setdefault("topics", set()).add(topic)


def upsert(txn: Txn, table: Table, *replaced: str) -> Insert:
    """An insert that, where the key is taken, replaces these columns or else does nothing."""
    return _upsert(txn.dialect.name, table, replaced)


@cache
def _upsert(dialect: str, table: Table, replaced: tuple[str, ...]) -> Insert:
    from sqlalchemy.dialects import postgresql

    insert = postgresql.insert(table) if dialect == "postgresql" else sqlite.insert(table)
    if not replaced:
        return insert.on_conflict_do_nothing()
    return insert.on_conflict_do_update(
        index_elements=table.primary_key, set_={name: insert.excluded[name] for name in replaced}
    )


def in_groups(values: Iterable[T]) -> Iterator[Sequence[T]]:
    """Few enough at a time for an IN list."""
    listed = list(values)
    for start in range(0, len(listed), _MOST_PARAMETERS):
        yield listed[start : start + _MOST_PARAMETERS]
