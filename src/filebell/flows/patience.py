"""Rides out a state that is locked, full or out of reach."""

import logging

from filebell.model.clock import backoff
from filebell.model.errors import StateUnavailable

log = logging.getLogger("filebell")


class Patience:
    """Says so when the trouble begins and when it ends."""

    def __init__(self, flow: str) -> None:
        self._flow = flow
        self._failures = 0

    def pause_after(self, error: StateUnavailable) -> float:
        self._failures += 1
        if self._failures == 1:
            log.warning("flow %s waits: %s", self._flow, error)
        return backoff(self._failures, 0.1, 2.0)

    def succeeded(self) -> None:
        if self._failures:
            self._failures = 0
            log.info("flow %s goes on: the state works again", self._flow)
