"""The body of `watch`."""

import signal
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING, TypeVar

import anyio

from filebell.cli.listings import print_events
from filebell.cli.output import FAILED, say
from filebell.cli.running import on_signal, progress
from filebell.model.text import printable
from filebell.service.watching import Watch

if TYPE_CHECKING:
    from filebell.flows.settings import FlowSettings

T = TypeVar("T")

_LAST_BATCH_WITHIN = 2.0


async def print_until_stopped(opening: AbstractAsyncContextManager[Watch], as_json: bool) -> int:
    printing = anyio.CancelScope()

    def stop() -> None:
        # What is being printed gets a moment to be marked as handled, so it does not come again.
        printing.deadline = anyio.current_time() + _LAST_BATCH_WITHIN
        scope.cancel()

    with anyio.CancelScope() as scope:
        on_signal(signal.SIGTERM, stop)
        async with opening as watch, _announced(watch, watch.events()) as stream:
            while batch := await stream.next_batch():
                await anyio.lowlevel.checkpoint()
                with anyio.CancelScope(shield=True) as printing:
                    await anyio.to_thread.run_sync(
                        print_events, batch, as_json, abandon_on_cancel=True
                    )
                    await stream.mark_handled()
    return 0


async def process_until_stopped(
    opening: AbstractAsyncContextManager[Watch], settings: "FlowSettings"
) -> int:
    from filebell.service.commanding import Processing

    processing: Processing | None = None
    with anyio.CancelScope() as scope:
        on_signal(signal.SIGTERM, lambda: processing.drain() if processing else scope.cancel())
        async with (
            opening as watch,
            _announced(watch, Processing.start(watch, settings)) as processing,
        ):
            return FAILED if await processing.run() and watch.once else 0
    return 0


@asynccontextmanager
async def _announced(watch: Watch, starting: AbstractAsyncContextManager[T]) -> AsyncIterator[T]:
    """Show the first scan's progress, and say when it is stored."""
    scanner, location = watch.listener.scanner, watch.listener.spec.location
    async with AsyncExitStack() as stack:
        what = printable(f"scanning {location}")
        with progress(what, lambda: scanner.latest.file_count if scanner.latest else 0):
            started = await stack.enter_async_context(starting)
        say(f"watching {location}", "dim")
        yield started
