"""The one thread that talks to the database.

Operations that queue up while it is busy share a transaction, and so a single fsync.
"""

import queue
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError

from filebell.model.errors import StateError
from filebell.state import topics
from filebell.state.backend import Backend
from filebell.state.sql import Txn

_LARGEST_GROUP = 256
_NEWS_INTERVAL = 0.2


@dataclass(slots=True)
class Task:
    operation: Callable[[Txn], Any]
    writes: bool
    reply: Any
    result: Any = None
    error: Exception | None = None


Deliver = Callable[[Sequence[Task], set[str]], None]
"""Takes finished tasks and announced topics; called in the worker's thread."""


class Worker(threading.Thread):
    def __init__(self, backend: Backend, deliver: Deliver) -> None:
        # A daemon, so that a locked database cannot hold up Ctrl-C.
        super().__init__(name="filebell state", daemon=True)
        self.tasks: queue.SimpleQueue[Task | None] = queue.SimpleQueue()
        self._backend = backend
        self._deliver = deliver
        self._connection: Connection | None = None
        self._counts: dict[str, int] = {}
        self._next_news = 0.0

    def run(self) -> None:
        while (group := self._next_group()) is not None:
            if group:
                self._deliver(group, self._perform(group))
            if self._connection and time.monotonic() >= self._next_news:
                self._next_news = time.monotonic() + _NEWS_INTERVAL
                self._pass_on_news(self._connection)
        if self._connection:
            self._connection.close()

    def _next_group(self) -> list[Task] | None:
        group: list[Task] = []
        with suppress(queue.Empty):
            while len(group) < _LARGEST_GROUP:
                task = self.tasks.get(block=not group, timeout=_NEWS_INTERVAL)
                if task is None and not group:
                    return None
                if task is None:
                    self.tasks.put(None)
                    break
                group.append(task)
        return group

    def _perform(self, group: Sequence[Task]) -> set[str]:
        try:
            return self._transact(group)
        except Exception as error:
            failure = self._backend.explain(error) if isinstance(error, DBAPIError) else error
        self._roll_back()
        if len(group) > 1 and not (isinstance(failure, StateError) and _all_write(group)):
            # One operation's fault must not fail the others, nor a lock fail those that only read.
            parts = _split(group, by_kind=isinstance(failure, StateError))
            return set().union(*map(self._perform, parts))
        for task in group:
            task.error = failure
        return set()

    def _transact(self, group: Sequence[Task]) -> set[str]:
        txn = self._connection = self._connection or self._backend.connect()
        self._backend.begin(txn, writes=any(task.writes for task in group))
        announced: set[str] = set()
        txn.info["topics"] = announced
        for task in group:
            task.result = task.operation(txn)
        if self._backend.is_durable:
            topics.bump(txn, announced)
        txn.commit()
        return announced

    def _roll_back(self) -> None:
        if self._connection:
            with suppress(DBAPIError):
                self._connection.rollback()

    def _pass_on_news(self, connection: Connection) -> None:
        # A fault here is reported by the next operation; the news keep until then.
        with suppress(DBAPIError):
            if self._backend.has_news(connection):
                before, self._counts = self._counts, topics.counts(connection)
                self._deliver((), {t for t, n in self._counts.items() if before.get(t) != n})
        self._roll_back()


def _all_write(group: Sequence[Task]) -> bool:
    return all(task.writes for task in group)


def _split(group: Sequence[Task], *, by_kind: bool) -> list[list[Task]]:
    writers = [task for task in group if task.writes and by_kind]
    alone = [[task] for task in group if not (task.writes and by_kind)]
    return [*alone, writers] if writers else alone
