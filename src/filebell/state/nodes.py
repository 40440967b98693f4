"""The processes that use a state. What a node holds is free as soon as its row is gone."""

import os
import secrets
import socket
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any

import anyio
from sqlalchemy import ColumnElement, select

from filebell.model.errors import StateError
from filebell.state.backend import Backend
from filebell.state.database import Database
from filebell.state.schema.nodes import nodes
from filebell.state.sql import Txn, announce

TOPIC = "nodes"
"""Announced when a node has gone, so that others take up its work."""


@dataclass(frozen=True, slots=True)
class NodeRecord:
    id: str
    host: str
    pid: int
    labels: list[str]
    started: float
    heartbeat: float


@asynccontextmanager
async def join(database: Database, labels: Sequence[str] = ()) -> AsyncIterator[str]:
    """Be a node of this state, and clear away dead ones. Gives the node's id."""
    node = secrets.token_hex(6)
    try:
        await database.write(_add, database.backend, node, labels, database.clock.now())
        yield node
    finally:
        database.backend.disappear(node)
        with anyio.move_on_after(0.3, shield=True), suppress(StateError):
            await database.write(_remove, [node])


def alive(txn: Txn, backend: Backend, now: float) -> list[NodeRecord]:
    return [node for node in _all(txn) if backend.is_alive(node.id, now - node.heartbeat)]


def any_dead(txn: Txn, backend: Backend, now: float) -> bool:
    return len(alive(txn, backend, now)) < len(_all(txn))


def remove_dead(txn: Txn, backend: Backend, now: float) -> None:
    dead = {node.id for node in _all(txn)} - {node.id for node in alive(txn, backend, now)}
    for node in dead:
        backend.disappear(node)
    _remove(txn, list(dead))


def find(txn: Txn, node: str | None) -> NodeRecord | None:
    row = txn.execute(select(nodes).where(nodes.c.id == node)).first()
    return NodeRecord(*row) if row else None


def is_gone(owner: ColumnElement[Any]) -> ColumnElement[bool]:
    """A condition: the column names a node that no longer exists."""
    return owner.is_not(None) & owner.not_in(select(nodes.c.id))


def _all(txn: Txn) -> list[NodeRecord]:
    return [NodeRecord(*row) for row in txn.execute(select(nodes).order_by(nodes.c.started))]


def _add(txn: Txn, backend: Backend, node: str, labels: Sequence[str], now: float) -> None:
    remove_dead(txn, backend, now)
    backend.appear(node)
    about = {"host": socket.gethostname(), "pid": os.getpid(), "labels": list(labels)}
    txn.execute(nodes.insert().values(id=node, started=now, heartbeat=now, **about))


def _remove(txn: Txn, gone: list[str]) -> None:
    if gone:
        txn.execute(nodes.delete().where(nodes.c.id.in_(gone)))
        announce(txn, TOPIC)
