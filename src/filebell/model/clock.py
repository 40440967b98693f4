"""Time as the engine sees it, so that tests can replace it."""

import math
import time

import anyio

# Long waits look at the wall clock again this often, in case it was set or the machine slept.
_LONGEST_NAP = 30.0


class Clock:
    def now(self) -> float:
        """Seconds since the epoch."""
        return time.time()

    def steady(self) -> float:
        """Seconds since some moment, unmoved when the clock is set."""
        return time.monotonic()

    async def wait(self, event: anyio.Event, until: float = math.inf) -> None:
        """Return when the event is set or that time has come."""
        while not event.is_set() and (left := until - self.now()) > 0:
            with anyio.move_on_after(min(left, _LONGEST_NAP)):
                await event.wait()

    async def sleep_until(self, until: float) -> None:
        await self.wait(anyio.Event(), until)


class Wakeup:
    """Wakes one loop. A ring that comes while the loop is busy ends its next wait at once."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._event = anyio.Event()

    def ring(self) -> None:
        self._event.set()

    async def wait(self, until: float = math.inf) -> None:
        await self._clock.wait(self._event, until)
        if self._event.is_set():
            self._event = anyio.Event()
        await anyio.lowlevel.checkpoint()


def backoff(failures: int, first: float, longest: float) -> float:
    """The pause after this many failures in a row: `first`, doubling up to `longest`."""
    return min(first * 2.0 ** min(max(failures - 1, 0), 40), max(first, longest))
