"""The keys of a wait: a listener's rules, and how long to go on."""

import time
from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import BeforeValidator

from filebell.model.settings import Duration, Settings
from filebell.model.times import parse_time


def _moment(value: object) -> float:
    return parse_time(value, time.time())


class WaitSettings(Settings):
    timeout: Duration = 300.0
    """0 is for ever."""
    success_on_timeout: bool = False
    modified_since: Annotated[float, BeforeValidator(_moment)] | None = None

    @classmethod
    def split(cls, keys: Mapping[str, Any], where: str = "") -> tuple[Self, dict[str, Any]]:
        """These settings, and the remaining keys, which are listener rules."""
        own = {key: value for key, value in keys.items() if key in cls.model_fields}
        return cls.parse(own, where), {key: keys[key] for key in keys if key not in own}
