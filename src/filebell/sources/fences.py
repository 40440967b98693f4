"""Limits where a task, and the tasks that it starts, may reach.

A check of a definition cannot know where a template, or a link made later, will lead.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Protocol

import anyio

from filebell.model.locations import Location


class Fence(Protocol):
    """Each method raises `Denied` for what lies outside."""

    def check_location(self, location: Location) -> None:
        """It may block on a local one."""

    def check_address(self, address: str) -> None: ...


_fence: ContextVar[Fence | None] = ContextVar("filebell fence", default=None)


@contextmanager
def within(fence: Fence | None) -> Iterator[None]:
    token = _fence.set(fence)
    try:
        yield
    finally:
        _fence.reset(token)


async def check_location(location: Location) -> None:
    if fence := _fence.get():
        await anyio.to_thread.run_sync(fence.check_location, location, abandon_on_cancel=True)


def check_address(address: str) -> None:
    if fence := _fence.get():
        fence.check_address(address)
