"""Listeners and flows that come through the API: what they may do, and how they join a config."""

from filebell.service.stored.allowance import Allowance, NotAllowed
from filebell.service.stored.changing import Conflict, define, remove
from filebell.service.stored.fencing import fenced
from filebell.service.stored.merging import has_changed, with_stored

__all__ = [
    "Allowance",
    "Conflict",
    "NotAllowed",
    "define",
    "fenced",
    "has_changed",
    "remove",
    "with_stored",
]
