"""Jobs as values, and their JSON forms.

A job's `status` is what users see. Its `turn` is where it stands in its flow's queue:

    gathering ─▶ behind ─▶ queued ─▶ active ─▶ finished (no turn)
                             ▲        │  └─▶ waiting (for a file; it takes no place)
                             └ later ◀┘

Only `active` and `waiting` jobs have an owner. Of the jobs that share a path, all but one are
`behind`.
"""

import secrets
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from filebell.model.files import EventInfo, FileInfo, Stamp, join_path
from filebell.model.times import format_time

Status = Literal["new", "ready", "running", "succeeded", "failed", "cancelled"]
STATUSES: tuple[Status, ...] = ("new", "ready", "running", "succeeded", "failed", "cancelled")

Turn = Literal["gathering", "behind", "queued", "later", "active", "waiting"]
Origin = Literal["event", "schedule", "submit", "replay"]
StepStatus = Literal["pending", "running", "succeeded", "failed", "skipped", "cancelled"]

OUT_OF_TURN = 0.0
"""The `due` of a job that has only its cancellation left: no pause or full flow holds it up."""

OWN_LISTENER = "listener"
"""In a step's memo: a listener that must be forgotten if the job ends first."""
OWN_LISTENER_PREFIX = "wait:"
"""Begins the name of such a listener. Nobody is shown it, or its events."""
OUTSIDE_WORK = "outside"
"""In a step's memo: it has started work elsewhere, which must be ended if the job ends first."""

# In a job's memo.
MEMBERS = "members"
MISSING = "missing"
CONTENTS = "contents"
OVERDUE = "is_overdue"
"""Its `incomplete` alert has been raised."""
FAILURE = "failure"
"""It is to fail with this message, before any step."""


def new_job_id(now: float) -> str:
    # Ids that rise keep the inserts of a burst on a few pages of their index.
    return f"{int(now):08x}{secrets.token_hex(6)}"


class Place(NamedTuple):
    """Where filebell has moved a file, and its stamp there."""

    url: str
    stamp: Stamp


@dataclass(frozen=True, slots=True)
class JobFile:
    event: EventInfo
    source: str
    """The URL of the folder that the event's path lies below."""
    member: str | None = None
    place: Place | None = None

    @property
    def current(self) -> FileInfo:
        """The file where it now is."""
        file = self.event.file
        return replace(file, url=self.place.url, stamp=self.place.stamp) if self.place else file


class Part(NamedTuple):
    """One of a job's files as users see them: a plain item, or a file in a folder item."""

    file: FileInfo
    member: str | None
    item: int
    """An index into the record's `files`."""
    name: str = ""
    """Its path inside a folder item."""


@dataclass(slots=True)
class StepRecord:
    name: str
    type: str
    status: StepStatus = "pending"
    result: Any = None
    error: str | None = None
    started: float | None = None
    finished: float | None = None
    attempts: int = 0
    is_done: bool = False
    """It is not run again: it succeeded, was skipped, or failed with `continue_on_error`."""
    failures: int = 0
    outages: int = 0
    """A store's passing errors in a row, which do not count as failures."""
    wrote_output: bool = False
    memo: dict[str, Any] = field(default_factory=dict)
    """What the step must remember over a restart, as JSON."""

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "type": self.type,
            "status": self.status,
            "result": self.result,
            "error": self.error,
            "attempts": self.attempts,
            "started": _time(self.started),
            "finished": _time(self.finished),
        }


@dataclass(slots=True)
class JobRecord:
    seq: int
    id: str
    flow: str
    origin: Origin
    created: float
    label: str | None = None
    key: Mapping[str, str] | None = None
    status: Status = "ready"
    turn: Turn | None = "queued"
    due: float | None = None
    owner: str | None = None
    attempt: int = 0
    crashes: int = 0
    is_cancel_requested: bool = False
    started: float | None = None
    finished: float | None = None
    progressed: float | None = None
    """When it was first started, or last finished a step."""
    outcome: Status | None = None
    """Set once the steps are over: the status that it gets when its files are put away."""
    error: str | None = None
    holds_files: bool = False
    """It has moved files, so even a cancellation must be carried out by a node."""
    is_stuck: bool = False
    params: Mapping[str, Any] | None = None
    memo: dict[str, Any] = field(default_factory=dict)
    """What the engine must remember about it over a restart, as JSON."""
    steps: list[StepRecord] = field(default_factory=list)
    files: list[JobFile] = field(default_factory=list)

    @property
    def is_finished(self) -> bool:
        return self.turn is None

    @property
    def missing(self) -> list[str]:
        """The required members of its set that have no file."""
        return list(self.memo.get(MISSING, ()))

    @property
    def has_outside_work(self) -> bool:
        return any(OUTSIDE_WORK in step.memo for step in self.steps)

    def parts(self) -> Iterator[Part]:
        """Until its job has started, a folder stands for what it holds."""
        contents = self.memo.get(CONTENTS, {})
        for index, item in enumerate(self.files):
            whole = item.current
            if (rows := contents.get(str(index))) is None:
                yield Part(whole, item.member, index)
            for name, member, captures, *stamp in rows or ():
                url, path = join_path(whole.url, name), join_path(whole.path, name)
                file = FileInfo(url, path, Stamp(*stamp), captures={**whole.captures, **captures})
                yield Part(file, member, index, name)

    def members(self) -> dict[str, list[int]]:
        """For each member, the positions of its files among the `parts`."""
        members: dict[str, list[int]] = {name: [] for name in self.memo.get(MEMBERS, ())}
        for position, part in enumerate(self.parts()):
            if part.member:
                members.setdefault(part.member, []).append(position)
        return members

    def own_listeners(self) -> list[str]:
        return [step.memo[OWN_LISTENER] for step in self.steps if OWN_LISTENER in step.memo]

    def to_json(self) -> dict[str, Any]:
        files = [part.file.to_json() for part in self.parts()]
        return {
            "id": self.id,
            "flow": self.flow,
            "label": self.label,
            "status": self.status,
            "attempt": self.attempt,
            "key": dict(self.key or {}),
            "params": dict(self.params or {}),
            "events": [file.event.to_json() for file in self.files],
            "files": files,
            "members": {name: [files[i] for i in own] for name, own in self.members().items()},
            "missing": self.missing,
            "steps": [step.to_json() for step in self.steps],
            "error": self.error,
            "origin": self.origin,
            "created": _time(self.created),
            "started": _time(self.started),
            "finished": _time(self.finished),
            "due": _time(self.due or None),
        }

    def describe(self) -> str:
        """For messages: the id, and the first few files."""
        names = ", ".join(repr(file.event.file.path) for file in self.files[:5])
        more = f" and {len(self.files) - 5} more" if len(self.files) > 5 else ""
        return f"job {self.id} of {self.flow}" + (f" for {names}{more}" if names else "")


class Rate(NamedTuple):
    starts: int
    seconds: float


def _time(moment: float | None) -> str | None:
    return None if moment is None else format_time(moment)
