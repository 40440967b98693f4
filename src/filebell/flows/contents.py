"""Lists what a job's folder items hold, and names their parts."""

from collections.abc import Mapping

from filebell.flows.job import Job
from filebell.flows.members import Member, first_match
from filebell.flows.surroundings import Surroundings


async def list_contents(job: Job, members: Mapping[str, Member], around: Surroundings) -> None:
    """Raises `Changed` unless each folder is still as it was seen."""
    contents: dict[str, list[list[object]]] = {}
    for index, stored in enumerate(job.record.files):
        if stored.event.file.is_folder and stored.event.kind != "deleted":
            item = job.items[index]
            spec = around.listeners.get(stored.event.listener)
            ignore_case = bool(spec and spec.rules.ignore_case)
            rows = contents[str(index)] = []
            for file in await item.files():
                name = file.path.removeprefix(f"{item.path}/")
                found = first_match(members, name, ignore_case)
                rows.append([name, *(found or (stored.member, {})), *file.stamp])
    if contents:
        job.set_contents(contents)
