"""A job's record as the columns that a node stores, with secrets masked."""

from dataclasses import fields
from typing import Any

from filebell.flows.steps.registry import STEP_TYPES
from filebell.model.jobs import JobRecord, StepRecord
from filebell.model.secrets import redact

_JOB_COLUMNS = (
    *("status", "turn", "due", "owner", "attempt", "finished", "progressed"),
    *("outcome", "error", "holds_files", "is_stuck"),
)
_STEP_FIELDS = tuple(field.name for field in fields(StepRecord))


def columns_of(record: JobRecord) -> dict[str, Any]:
    """A copy, since the job goes on while it is written."""
    columns = {name: getattr(record, name) for name in _JOB_COLUMNS}
    columns["job"] = record.seq
    columns["params"] = copied(record.params, masked=True) if record.params else None
    columns["memo"] = copied(record.memo, masked=False) if record.memo else None
    columns["steps"] = list(map(_step, record.steps))
    return columns


def _step(record: StepRecord) -> dict[str, Any]:
    step = {name: getattr(record, name) for name in _STEP_FIELDS}
    if record.result is not None:
        kind = STEP_TYPES.get(record.type)
        step["result"] = copied(record.result, masked=not (kind and kind.gives_only_files))
    step["memo"] = copied(record.memo, masked=False)
    return step


def copied(value: Any, *, masked: bool, depth: int = 100) -> Any:
    if isinstance(value, dict | list) and not depth:
        return "…"
    if isinstance(value, dict):
        items = ((redact(key) if masked else key, item) for key, item in value.items())
        return {key: copied(item, masked=masked, depth=depth - 1) for key, item in items}
    if isinstance(value, list):
        return [copied(item, masked=masked, depth=depth - 1) for item in value]
    return redact(value) if masked and isinstance(value, str) else value
