"""For stores that are reached through a relay, which can fail while the server runs on."""

import socket
from contextlib import contextmanager

from localservers import SlowLink
from tests.support.stores import Store
from tests.support.stores._disk import DiskStore


class Relay(SlowLink):
    @contextmanager
    def down(self):
        """Reset the open connections, and refuse new ones as a stopped server does."""
        self._in_loop(self._stop_listening)
        self.reset()
        try:
            yield
        finally:
            self._in_loop(self._listen)

    def _stop_listening(self):
        self._loop.remove_reader(self._listener)
        self._listener.close()
        # Bound all the while, so that nobody else is given the port.
        self._listener = socket.socket()
        self._listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._listener.setblocking(False)
        self._listener.bind((self.host, self.port))

    def _listen(self):
        self._listener.listen(1024)
        self._loop.add_reader(self._listener, self._accept)


class RelayFaults:
    link: Relay

    def outage(self):
        return self.link.down()

    def silence(self):
        self.link.go_silent()


class RelayedBucket(RelayFaults, Store):
    has_folders = False
    impossible_characters = "\udcf1"

    def __init__(self, link):
        self.link = link


class RelayedDiskStore(RelayFaults, DiskStore):
    """A new folder of a server that serves this machine's disk."""

    def __init__(self, server, link, **options):
        self.server, self.link = server, link
        view, root = server.through(link), server.new_folder()
        super().__init__(root, view.url_of(root), {**view.options, **options})

    @classmethod
    @contextmanager
    def on(cls, server, rtt=0.0, **options):
        with Relay(server.port, rtt=rtt) as link:
            yield cls(server, link, **options)

    def put(self, path, data=b"data"):
        super().put(path, data)
        (self.root / path).chmod(0o666)

    def wrong_credentials(self):
        return {**self.options, "password": "not-the-password"}, "not-the-password"
