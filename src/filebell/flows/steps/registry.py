"""Every type of step, by its key."""

from filebell.flows.steps.base import Step
from filebell.flows.steps.call import CallStep
from filebell.flows.steps.copy import CopyStep
from filebell.flows.steps.notify import NotifyStep
from filebell.flows.steps.run import RunStep
from filebell.flows.steps.temporal import TemporalStep
from filebell.flows.steps.wait import WaitStep
from filebell.flows.steps.webhook import WebhookStep

STEP_TYPES: dict[str, type[Step]] = {
    step.type: step
    for step in (
        RunStep,
        CallStep,
        WebhookStep,
        CopyStep,
        NotifyStep,
        WaitStep,
        TemporalStep,
    )
}
