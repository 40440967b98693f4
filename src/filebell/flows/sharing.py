"""What the flows of one node share: its limit on jobs, and the knowledge of which it holds.

After a reload, a flow's old and new runners overlap, and neither may take the other's jobs for
strays.
"""

from collections import defaultdict
from weakref import WeakKeyDictionary

import anyio

from filebell.flows.surroundings import Surroundings
from filebell.model.clock import Wakeup
from filebell.model.jobs import JobRecord
from filebell.state.database import Database


class Share:
    def __init__(self) -> None:
        self.held: defaultdict[str, dict[int, JobRecord]] = defaultdict(dict)
        self.hungry: set[Wakeup] = set()
        """Runners that would have claimed more, but for the node's limit."""
        self._locks: defaultdict[str | None, anyio.Lock] = defaultdict(
            lambda: anyio.Lock(fast_acquire=True)
        )

    def lock(self, flow: str, max_jobs: int | None) -> anyio.Lock:
        """Hold this from counting the jobs until the claimed ones are in `held`."""
        return self._locks[None if max_jobs else flow]

    def active(self) -> int:
        return sum(job.turn == "active" for jobs in self.held.values() for job in jobs.values())

    def offer_places(self) -> None:
        while self.hungry:
            self.hungry.pop().ring()


_shares: WeakKeyDictionary[Database, dict[str, Share]] = WeakKeyDictionary()


def share_of(around: Surroundings) -> Share:
    return _shares.setdefault(around.database, {}).setdefault(around.node, Share())
