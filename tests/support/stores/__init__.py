"""An empty folder on each real store, changed behind filebell's back by another client.

Each module here is one store, and offers the context manager `open_store(request, tmp_path)`.
A module may set `MARKS` for its tests.
"""

import importlib
import pkgutil
from abc import ABC, abstractmethod

import pytest

from filebell.model.locations import parse_location


class Store(ABC):
    """Paths are below `url`, and folders are made as needed."""

    url: str
    options: dict
    has_folders = True  # Otherwise a missing folder is just an empty prefix.
    impossible_characters = ""  # What this server cannot have in a name; \udcf1 is a raw byte.

    @property
    def location(self):
        return parse_location(self.url, self.options)

    @property
    def missing_url(self):
        """A source whose folder or bucket does not exist."""
        return f"{self.url}/not-there"

    @abstractmethod
    def put(self, path, data=b"data"): ...

    @abstractmethod
    def delete(self, path): ...

    @abstractmethod
    def contents(self):
        """The bytes of every file, by path."""

    def set_modified(self, path, seconds):
        pytest.skip("this store sets its own times")

    def denied(self, folder):
        """A context in which this sub-folder cannot be listed."""
        pytest.skip("this server cannot deny one folder")

    def outage(self):
        """A context in which the server cannot be reached; open connections are reset."""
        pytest.skip("this store has no server to lose")

    def silence(self):
        """From now on the open connections answer nothing; new ones work."""
        pytest.skip("this store has no link to go silent")

    def wrong_credentials(self):
        """Options that the server refuses, and the secret in them (or None)."""
        pytest.skip("this server checks no credentials")


def _module(name):
    return importlib.import_module(f"{__name__}.{name}")


def stores(*names):
    """Parameters for the `store` fixture: these stores, or all."""
    found = names or [m.name for m in pkgutil.iter_modules(__path__) if m.name[0] != "_"]
    return [pytest.param(name, marks=getattr(_module(name), "MARKS", ())) for name in found]


def on_stores(*names):
    """Run a test that takes `store` on these stores, or on all."""
    return pytest.mark.parametrize("store", stores(*names), indirect=True)


@pytest.fixture
def store(request, tmp_path):
    with _module(getattr(request, "param", "local")).open_store(request, tmp_path) as opened:
        yield opened
