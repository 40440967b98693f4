"""What a job leaves beside its files: a result file, or a failure log."""

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from filebell.flows.reports import copied
from filebell.flows.templates import Template
from filebell.model.errors import ConfigError, StoreError
from filebell.model.log import log
from filebell.model.secrets import redact
from filebell.model.times import format_time
from filebell.sources.handles import File

if TYPE_CHECKING:
    from filebell.flows.execution import Execution

RESULT_SUFFIX = ".result.json"
FAILURE_NAME = "failure.log"

# Each result file of a large batch would otherwise list all the other files.
_MOST_LISTED = 100
_STREAMS = ("stdout", "stderr", "traceback")


async def values_for(
    execution: "Execution", template: Template, file: File | None
) -> dict[str, Any]:
    if template.is_literal:
        return {}
    if "params" in template.names and not execution.job.params:
        await execution.variables.fill_params()
    return await execution.variables.values(template.names, file)


async def result_text(
    execution: "Execution", template: Template | None, file: File, *, is_local: bool
) -> str:
    if (text := await _shaped(execution, template, file)) is not None:
        return text
    job = _as_it_ends(execution, with_streams=is_local)
    if len(job["events"]) > _MOST_LISTED:
        own = [event for event in job["events"] if event["file"]["path"] == file.path]
        job.update(events=own, files=[file.to_json()])
    return json.dumps(copied(job | {"file": file.to_json()}, redact), indent=2) + "\n"


async def failure_text(execution: "Execution", template: Template | None, *, is_local: bool) -> str:
    if (text := await _shaped(execution, template, None)) is not None:
        return text
    return redact("\n".join(_log_lines(_as_it_ends(execution, with_streams=is_local))) + "\n")


async def _shaped(
    execution: "Execution", template: Template | None, file: File | None
) -> str | None:
    """None for the usual form, which a faulty template also gets: the files must move on."""
    if template is None:
        return None
    try:
        values = await values_for(execution, template, file)
        if "job" in values:
            values["job"] = _as_it_ends(execution, with_streams=True)
        return redact(template.render(values))
    except (ConfigError, StoreError) as error:
        log.warning("%s: %s; writing the usual form", execution.record.describe(), error)
        return None


def _as_it_ends(execution: "Execution", *, with_streams: bool) -> dict[str, Any]:
    record, now = execution.record, execution.around.database.clock.now()
    job = record.to_json()
    job.update(status=record.outcome, finished=format_time(now))
    if record.outcome == "succeeded":
        job["error"] = None
    if with_streams:
        return job
    for step in job["steps"]:
        if isinstance(result := step["result"], dict):
            step["result"] = {key: value for key, value in result.items() if key not in _STREAMS}
            # A command's error ends with the last line that it wrote.
            last = redact(str(result.get("stderr", ""))).strip().rpartition("\n")[2][-300:]
            for part in (step, job):
                part["error"] = part["error"] and part["error"].removesuffix(f": {last}")
    return job


def _log_lines(job: dict[str, Any]) -> Iterator[str]:
    yield f"job {job['id']} of flow {job['flow']} {job['status']} at {job['finished']}"
    yield f"error: {job['error']}"
    yield f"attempts: {job['attempt']}"
    yield from (f"file: {event['file']['path']!r}" for event in job["events"])
    for step in job["steps"]:
        yield f"\nstep {step['name']}: {step['status']}"
        if step["error"]:
            yield f"error: {step['error']}"
        result = step["result"] if isinstance(step["result"], dict) else {}
        yield from (f"{key}:\n{str(result[key]).rstrip()}" for key in _STREAMS if result.get(key))
