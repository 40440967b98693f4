"""All that is the same for every job of a flow."""

from filebell.flows.custody import custody_for
from filebell.flows.intake import Intake
from filebell.flows.settings import FlowSettings
from filebell.flows.surroundings import Surroundings


class Plan:
    def __init__(self, name: str, settings: FlowSettings, around: Surroundings) -> None:
        self.name = name
        self.settings = settings
        self.around = around
        self.intake = Intake(name, settings)
        self.custody = custody_for(name, settings, around, self.intake)
        self.step_keys = [(step.name, step.type) for _, step in settings.every_step()]
        self.runs_here = set(settings.runs_on) <= set(around.labels)
