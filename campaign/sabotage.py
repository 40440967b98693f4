"""Ways to break filebell on purpose, to show that the checker can fail.

`python -m campaign.sabotage NAME ARGUMENTS…` is `filebell ARGUMENTS…` with that part replaced.
"""

import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple
from unittest.mock import AsyncMock, patch

from campaign.checker.rules import Kind
from filebell.cli.main import main
from filebell.flows.hot_folder.carrier import Carrier
from filebell.listening.deciding import Look
from filebell.listening.survey import Survey
from filebell.model.errors import StoreError
from filebell.state import entries, events
from filebell.state.schema import listening


class Sabotage(NamedTuple):
    apply: Callable[[], None]
    fault: str
    """The kind that brings it out."""
    shows_as: Kind


def _replace(owner: object, name: str, replacement: object) -> None:
    """Raises if the engine no longer has that part."""
    patch.object(owner, name, replacement).start()


def _ignore_intent() -> None:
    """Recovery does not look whether a stored move has taken place."""
    _replace(Carrier, "has_arrived", AsyncMock(return_value=False))


def _skip_settling() -> None:
    """A file is reported at first sight."""
    _replace(Look, "due", property(lambda look: look.began))


def _take_outage_as_empty() -> None:
    """A source that cannot be listed has no files."""
    scan = Survey.scan

    async def scan_or_nothing(*arguments: Any) -> None:
        with suppress(StoreError):
            await scan(*arguments)

    _replace(Survey, "scan", scan_or_nothing)
    _replace(Survey, "check", AsyncMock())


def _store_events_later() -> None:
    """An event is stored one transaction after its entry."""
    append, held = events.append, dict[str, tuple[Any, ...]]()

    def append_previous(txn: Any, listener: str, *batch: Any) -> None:
        if listener in held:
            append(txn, listener, *held[listener])
        held[listener] = batch

    _replace(events, "append", append_previous)


def _forget_at_start() -> None:
    """What was reported is remembered only until the process ends."""

    def forget(txn: Any, snapshot: int, *_: Any) -> None:
        for table in listening.entries, listening.pages:
            txn.execute(table.delete().where(table.c.snapshot == snapshot))

    _replace(entries, "reconsider", forget)


SABOTAGES = {
    "ignore-intent": Sabotage(_ignore_intent, "kill", "lost"),
    "skip-settling": Sabotage(_skip_settling, "freeze", "half-written"),
    "outage-as-empty": Sabotage(_take_outage_as_empty, "vanish", "false deletion"),
    "events-later": Sabotage(_store_events_later, "kill", "lost"),
    "forget-at-start": Sabotage(_forget_at_start, "kill", "new id"),
}

if __name__ == "__main__":
    SABOTAGES[sys.argv[1]].apply()
    main(sys.argv[2:])
