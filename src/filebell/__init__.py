"""Tells you when files arrive, change or vanish, on any store, and gets them processed."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from filebell.flows.job import Job
    from filebell.model.errors import (
        Busy,
        Changed,
        ConfigError,
        Denied,
        Error,
        Missing,
        StateError,
        StoreError,
        Unavailable,
        WaitTimeout,
    )
    from filebell.service.app import App
    from filebell.service.library import wait, watch
    from filebell.sources.handles import Event, File

__all__ = [
    "App",
    "Busy",
    "Changed",
    "ConfigError",
    "Denied",
    "Error",
    "Event",
    "File",
    "Job",
    "Missing",
    "StateError",
    "StoreError",
    "Unavailable",
    "WaitTimeout",
    "wait",
    "watch",
]

# Imported on first use, so that the command line starts quickly.
_HOMES = {
    "App": "service.app",
    "Job": "flows.job",
    "Event": "sources.handles",
    "File": "sources.handles",
    "wait": "service.library",
    "watch": "service.library",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'filebell' has no attribute {name!r}")
        return getattr(import_module(f"filebell.{_HOMES.get(name, 'model.errors')}"), name)


def __dir__() -> list[str]:
    return __all__
