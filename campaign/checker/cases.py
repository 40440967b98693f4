"""The evidence, sorted by path."""

import math
import re
from collections import defaultdict
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import Self

from campaign.checker.evidence import Change, Delivery, Event, Evidence, Found, Job

REFUSED = "refused"
"""A handler fails, on purpose, for a file with this in its name."""

_JOB_FOLDER = re.compile(r"^[0-9a-f]{12,}/")
_NUMBER = re.compile(r"\.\d+(?=\.dat$)")


@dataclass
class Case:
    """All that is known about one path. No two of its versions have the same size."""

    is_hot: bool
    stable_for: float
    changes: list[Change] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    jobs: dict[str, list[Job]] = field(default_factory=dict)
    """By the id of their event."""
    deliveries: list[Delivery] = field(default_factory=list)
    found: list[Found] = field(default_factory=list)

    @property
    def versions(self) -> dict[int, Change]:
        return {change.size: change for change in self.changes if change.state == "whole"}

    @property
    def owed(self) -> list[Change]:
        """The versions that their sender did not overwrite, rename or delete."""
        return [
            change
            for change, following in zip_longest(self.changes, self.changes[1:])
            if change.state == "whole" and not (following and following.displaces)
        ]

    @property
    def reads(self) -> list[Delivery]:
        return [delivery for delivery in self.deliveries if delivery.kind != "deleted"]

    def is_whole(self, size: int, digest: str) -> bool:
        return size in self.versions and self.versions[size].digest == digest

    def has_stalled_at(self, size: int, before: float = math.inf) -> bool:
        """Whether the sender may have left this many bytes untouched for `stable_for`."""
        return any(
            change.state == "part"
            and change.size == size
            and min(following.ended, before) - change.began >= self.stable_for
            for change, following in zip(self.changes, self.changes[1:], strict=False)
        )

    def without(self, ids: set[str]) -> Self:
        """As if these events had not been, nor their jobs."""
        events: list[Event] = []
        for event in self.events:
            if event.id not in ids:
                is_known = bool(events) and events[-1].kind != "deleted"
                if event.kind == "updated" and not is_known:
                    events.append(event._replace(kind="arrived"))
                elif event.kind != "deleted" or is_known or not self._is_removed:
                    events.append(event)
        kept = {event.id for event in events}
        dropped = {event.id for event in self.events} - kept
        return replace(
            self,
            events=events,
            jobs={event: jobs for event, jobs in self.jobs.items() if event in kept},
            deliveries=[d for d in self.deliveries if d.event not in dropped],
        )

    @property
    def _is_removed(self) -> bool:
        return any(change.state == "gone" for change in self.changes)


def cases_of(evidence: Evidence) -> dict[str, Case]:
    cases: dict[str, Case] = defaultdict(lambda: Case(evidence.is_hot, evidence.stable_for))
    jobs = defaultdict(list)
    for job in evidence.jobs:
        jobs[job.event].append(job)
    for change in evidence.changes:
        cases[change.path].changes.append(change)
    for event in sorted(evidence.events, key=lambda event: event.seq):
        cases[event.path].events.append(event)
        cases[event.path].jobs[event.id] = jobs.pop(event.id, [])
    for delivery in evidence.deliveries:
        cases[delivery.path].deliveries.append(delivery)
    for found in evidence.found:
        if not found.path.endswith((".result.json", "/failure.log")):
            cases[_path_as_sent(found)].found.append(found)
    if jobs:
        cases["(no event)"].jobs = dict(jobs)
    return cases


def _path_as_sent(found: Found) -> str:
    return _NUMBER.sub("", _JOB_FOLDER.sub("", found.path))
