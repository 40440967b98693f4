"""Finds out whether a failure means that a job's files have changed."""

from collections.abc import Sequence
from contextlib import suppress

from filebell.flows.endings import Stale, outage
from filebell.flows.job import Job
from filebell.flows.surroundings import Surroundings
from filebell.flows.workspace import require_version
from filebell.listening.survey import Survey
from filebell.model.errors import Changed, Missing, StoreError, describe
from filebell.model.jobs import JobFile
from filebell.sources.connections import connect
from filebell.sources.connector import Traits
from filebell.state import snapshots

# Gives a pause of some seconds, where no count is kept.
_SOME_OUTAGES = 4


async def raise_if_stale(job: Job, around: Surroundings, error: Exception) -> None:
    """The error may be about any file, such as a destination, so look at the job's own."""
    if not isinstance(error, Changed | Missing):
        return
    stale: list[JobFile] = []
    for stored, file in zip(job.record.files, job.items, strict=True):
        try:
            # A file that the job has taken has no next version to wait for.
            is_taken = stored.place and job.record.origin != "replay"
            if stored.event.kind != "deleted" and not is_taken:
                await require_version(file)
        except (Changed, Missing):
            stale.append(stored)
        except StoreError as trouble:
            raise outage(_SOME_OUTAGES, describe(trouble)) from None
    if stale:
        await _require_sources(stale, around)
        raise Stale(stale)


async def raise_if_changed(job: Job) -> None:
    """After a step that had local files in place, where the sender could still write to them.

    One that is gone was most likely moved by the step, and a new one would be an arrival.
    """
    changed: list[JobFile] = []
    for stored, file in zip(job.record.files, job.items, strict=True):
        if file.location.is_local and not (stored.place or file.is_folder):
            try:
                with suppress(Missing):
                    await require_version(file)
            except Changed:
                changed.append(stored)
    if changed:
        raise Stale(changed)


async def _require_sources(files: Sequence[JobFile], around: Surroundings) -> None:
    """A folder, bucket, mount or sentinel that is gone is an outage, and not the end of its files."""
    for file in {
        file.source: file for file in files if file.event.listener and not file.place
    }.values():
        source = around.source_of(file)
        try:
            async with connect(source) as connector:
                spec = around.listeners.get(file.event.listener)
                if spec is None or spec.location.url != source.url:
                    await connector.check(source.path, {})
                    continue
                snapshot = await around.database.read(snapshots.find, spec.name, source.url)
                await Survey(spec, connector, Traits()).check(
                    (snapshot.memo if snapshot else None) or {}
                )
        except StoreError as trouble:
            raise outage(_SOME_OUTAGES, describe(trouble)) from None
