"""A thread for blocking calls, which neither cancellation nor exit waits for."""

import asyncio
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")


class Worker:
    """Runs calls in order. The standard executors will not do: Python joins them at exit."""

    def __init__(self, name: str) -> None:
        self._calls: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()
        threading.Thread(target=self._serve, name=name, daemon=True).start()

    def start(self, call: Callable[[], T]) -> Future[T]:
        outcome: Future[T] = Future()
        self._calls.put((call, outcome))
        return outcome

    async def run(self, call: Callable[[], T]) -> T:
        return await asyncio.wrap_future(self.start(call))

    def stop(self) -> None:
        """End the thread after the calls that it has been given."""
        self._calls.put(None)

    def _serve(self) -> None:
        for call, outcome in iter(self._calls.get, None):
            if outcome.set_running_or_notify_cancel():
                try:
                    outcome.set_result(call())
                except Exception as error:
                    outcome.set_exception(error)
            del call, outcome


def shut_down(connection: socket.socket | None) -> None:
    """Wake every thread that is blocked on this socket. `close` would not."""
    if connection is not None:
        with suppress(OSError):
            # Not the method of a TLS socket, which also drops the encryption under its user.
            socket.socket.shutdown(connection, socket.SHUT_RDWR)
