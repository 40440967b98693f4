"""Problems of a flow that only show beside the rest of the config."""

from collections.abc import Mapping

from filebell.flows.settings import FlowSettings
from filebell.flows.steps.base import Known
from filebell.listening.spec import ListenerSpec
from filebell.model.errors import ConfigError
from filebell.model.locations import Location
from filebell.model.settings import did_you_mean


def check_flow(
    name: str,
    settings: FlowSettings,
    base: str,
    connections: Mapping[str, Location],
    listeners: Mapping[str, ListenerSpec],
    *,
    has_smtp: bool = True,
) -> list[str]:
    """Each as `flows.NAME.key: cause`. This imports the modules that `call` steps name."""
    problems = [
        f"flows.{name}.listener: unknown listener {listener!r}{did_you_mean(listener, listeners)}"
        for listener in settings.listener
        if listener not in listeners
    ]
    known = Known(base, connections, listeners, settings.params, has_smtp)
    for key, step in settings.every_step():
        try:
            step.check(known)
        except ConfigError as error:
            problems += (f"flows.{name}.{key}.{step.type}: {x}" for x in str(error).splitlines())
    return problems
