"""What a run leaves behind for the checker. Times are seconds since 1970."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple, Self


class Change(NamedTuple):
    """A line of a sender's log: between `began` and `ended`, the path came into this state."""

    path: str
    state: Literal["part", "whole", "gone"]
    size: int
    digest: str
    began: float
    ended: float
    displaces: bool = False
    """The sender found a file under that name, and destroyed it."""


class Event(NamedTuple):
    id: str
    seq: int
    kind: str
    path: str
    size: int
    time: float


class Job(NamedTuple):
    id: str
    event: str
    status: str
    error: str | None = None


class Delivery(NamedTuple):
    """A handler was given this, and read so many bytes."""

    job: str
    event: str
    kind: str
    path: str
    size: int
    digest: str
    time: float


class Found(NamedTuple):
    """A file at the end, in `source`, `processing`, `done`, `failed` or a `remade` source."""

    folder: str
    path: str
    size: int
    digest: str


_LISTS = {"changes": Change, "events": Event, "jobs": Job, "deliveries": Delivery, "found": Found}


@dataclass
class Evidence:
    """Everything about one feed: a source, its sender, its listener and its flow."""

    feed: str
    is_hot: bool
    stable_for: float
    changes: list[Change] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    jobs: list[Job] = field(default_factory=list)
    deliveries: list[Delivery] = field(default_factory=list)
    found: list[Found] = field(default_factory=list)

    def save(self, folder: Path) -> None:
        (folder / f"{self.feed}.json").write_text(json.dumps(vars(self)))

    @classmethod
    def load(cls, path: Path) -> Self:
        stored = json.loads(path.read_text())
        lists = {name: [kind(*row) for row in stored[name]] for name, kind in _LISTS.items()}
        return cls(**stored | lists)
