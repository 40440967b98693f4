"""The log of events, as people search it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Select, Text, select, type_coerce

from filebell.state.events import StoredEvent, event_from_row
from filebell.state.schema.base import storable
from filebell.state.schema.listening import events
from filebell.state.sql import Txn

_c = events.c


@dataclass(frozen=True, slots=True)
class EventFilter:
    listener: str | None = None
    kinds: Sequence[str] = ()
    name: str | None = None
    """Part of the path, in either letter case."""
    since: float | None = None
    until: float | None = None


def search(
    txn: Txn,
    wanted: EventFilter,
    *,
    after: int | None = None,
    before: int | None = None,
    limit: int,
) -> list[StoredEvent]:
    """Oldest first from `after` on; without it, newest first from `before` back."""
    query = matching(wanted)
    if before is not None:
        query = query.where(_c.seq < before)
    query = (
        query.order_by(_c.seq.desc())
        if after is None
        else query.where(_c.seq > after).order_by(_c.seq)
    )
    return list(map(event_from_row, txn.execute(query.limit(limit))))


def matching(wanted: EventFilter) -> Select[Any]:
    query = select(events).where(~_c.is_muted)
    if wanted.listener is not None:
        query = query.where(_c.listener == wanted.listener)
    if wanted.kinds:
        query = query.where(_c.kind.in_(wanted.kinds))
    if wanted.name:
        path = type_coerce(_c.path, Text)
        query = query.where(path.icontains(storable(wanted.name), autoescape=True))
    if wanted.since is not None:
        query = query.where(_c.time >= wanted.since)
    if wanted.until is not None:
        query = query.where(_c.time <= wanted.until)
    return query
