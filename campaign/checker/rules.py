"""The promises, each as a function of one path's case that yields what is wrong with it."""

from collections import Counter
from collections.abc import Iterator
from typing import Literal

from campaign.checker.cases import REFUSED, Case
from campaign.checker.evidence import Change, Event

Kind = Literal["lost", "half-written", "false deletion", "new id", "left over", "mismatch"]
Faults = Iterator[tuple[Kind, str]]

# Events are stamped to the millisecond, on PostgreSQL by the database's clock.
_CLOCK_SLACK = 0.05


def events_follow_the_log(case: Case) -> Faults:
    """The events tell some of what the sender did, in its order, and each thing once."""
    position = -1
    for event in case.events:
        fitting = [index for index, change in enumerate(case.changes) if _tells(event, change)]
        if later := [index for index in fitting if index > position]:
            position = later[0]
        elif event.kind == "deleted":
            yield "false deletion", f"event {event.id}: the sender had not removed it"
        elif position in fitting:
            yield "new id", f"event {event.id} reports the version of {event.size} bytes again"
        elif fitting:
            yield "mismatch", f"event {event.id} is out of order"
        else:
            yield "half-written", f"event {event.id} reports {event.size} bytes"


def _tells(event: Event, change: Change) -> bool:
    if change.began > event.time + _CLOCK_SLACK:
        return False
    if event.kind == "deleted":
        return change.state == "gone"
    return change.state == "whole" and change.size == event.size


def kinds_alternate(case: Case) -> Faults:
    is_known = False
    for event in case.events:
        is_taken_away = case.is_hot and event.kind == "arrived"
        if (event.kind == "arrived") == is_known and not is_taken_away:
            yield "mismatch", f"event {event.id} cannot be {event.kind} after those before it"
        is_known = event.kind != "deleted"


def events_have_one_job(case: Case) -> Faults:
    for event in case.events:
        jobs = case.jobs[event.id]
        if len(jobs) > 1:
            yield "new id", f"event {event.id} has {len(jobs)} jobs"
        elif not jobs and not (case.is_hot and event.kind == "deleted"):
            yield "lost", f"event {event.id} has no job"
    for stray in case.jobs.keys() - {event.id for event in case.events}:
        yield "mismatch", f"a job is for the event {stray}, which is not in the log"


def jobs_end_as_they_should(case: Case) -> Faults:
    delivered = {delivery.job for delivery in case.deliveries}
    owed = {version.size for version in case.owed}
    for event in case.events:
        expected = "failed" if REFUSED in event.path else "succeeded"
        is_withdrawn = event.kind != "deleted" and event.size not in owed
        for job in case.jobs[event.id]:
            if job.status == expected:
                if job.id not in delivered:
                    yield "lost", f"job {job.id} {job.status}, but no handler was given it"
            elif not (job.status == "cancelled" and is_withdrawn):
                yield "left over", f"job {job.id} is {job.status}: {job.error}"


def handlers_read_what_was_reported(case: Case) -> Faults:
    sizes = {event.id: event.size for event in case.events}
    for read in case.reads:
        if not case.is_whole(read.size, read.digest):
            yield "half-written", f"job {read.job} read {read.size} bytes that are no whole version"
        elif read.size != sizes.get(read.event, read.size):
            yield "mismatch", f"job {read.job} read another version than its event's"


def repeats_keep_their_ids(case: Case) -> Faults:
    for delivery in case.deliveries:
        if delivery.job not in {job.id for job in case.jobs.get(delivery.event, [])}:
            yield "new id", f"job {delivery.job} of event {delivery.event} is not in the state"
    ids = {(read.digest, read.job, read.event) for read in case.reads}
    for digest, count in Counter(digest for digest, *_ in ids).items():
        if count > 1:
            yield "new id", f"the version {digest} was delivered under {count} ids"


def owed_versions_are_read(case: Case) -> Faults:
    for version in case.owed:
        if version.digest not in {read.digest for read in case.reads}:
            yield "lost", f"no handler read the version of {version.size} bytes"


def source_is_as_reported(case: Case) -> Faults:
    if [found.digest for found in case.found] != [version.digest for version in case.owed]:
        yield "mismatch", "the source does not hold what the sender left there"
    if case.events and not case.owed and case.events[-1].kind != "deleted":
        yield "lost", "its deletion has no event"


def files_are_put_away(case: Case) -> Faults:
    read = {read.digest for read in case.reads}
    kept: Counter[str] = Counter()
    for found in case.found:
        where = f"{found.folder}/{found.path}"
        if found.folder != ("failed" if REFUSED in found.path else "done"):
            yield "left over", f"{where} is still there"
        elif not case.is_whole(found.size, found.digest):
            yield "half-written", f"{where} has {found.size} bytes that are no whole version"
        else:
            kept[found.digest] += 1
            if found.digest not in read or kept[found.digest] > 1:
                yield "mismatch", f"{where} is a second copy, or no handler read it"
    for version in case.versions.values():
        if (version in case.owed or version.digest in read) and not kept[version.digest]:
            yield "lost", f"the version of {version.size} bytes was not put away"


def faults_of(case: Case) -> Faults:
    for rule in (
        events_follow_the_log,
        kinds_alternate,
        events_have_one_job,
        jobs_end_as_they_should,
        handlers_read_what_was_reported,
        repeats_keep_their_ids,
        owed_versions_are_read,
        files_are_put_away if case.is_hot else source_is_as_reported,
    ):
        yield from rule(case)
