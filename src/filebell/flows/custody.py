"""What is done with a job's files before its first step and after its last."""

from typing import TYPE_CHECKING

from filebell.flows.settings import FlowSettings

if TYPE_CHECKING:
    from filebell.flows.execution import Execution


class Custody:
    """This one leaves them where they are. Both phases may run again, after any interruption.

    One that moves files sets `record.holds_files` first, keeps its intent in `record.memo`, and
    stores where they are with `execution.relocate`; `execution.also` adds operations to the next
    `execution.save`.
    """

    async def before(self, execution: "Execution") -> None:
        """An error counts as it does in a step without retries."""

    async def after(self, execution: "Execution") -> None:
        """`record.outcome` says how the steps ended. After any error only this is tried again,
        and the job stays running. It is called if `record.holds_files`, which it clears."""


def custody_for(settings: FlowSettings) -> Custody:
    return Custody()
