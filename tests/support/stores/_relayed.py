"""For stores that filebell reaches through a relay, which can fail as a network does."""

from contextlib import contextmanager

from localservers import SlowLink
from tests.support.stores import Store


class Relay(SlowLink):
    is_down = False

    def _accept(self):
        if self.is_down:
            self._listener.accept()[0].close()
        else:
            super()._accept()


class RelayedBucket(Store):
    has_folders = False
    impossible_characters = "\udcf1"

    def __init__(self, link):
        self.link = link

    @contextmanager
    def outage(self):
        self.link.is_down = True
        self.link.reset()
        try:
            yield
        finally:
            self.link.is_down = False

    def silence(self):
        self.link.go_silent()
