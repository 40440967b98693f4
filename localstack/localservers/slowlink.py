"""A TCP relay on loopback that adds a round-trip time, and fails as real networks do."""

import asyncio
import socket
import struct
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Self

from localservers.network import HOST

_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


class _Connection:
    def __init__(self, client: socket.socket, one_way: float, silent: bool) -> None:
        self.client = client
        self.server = socket.socket()
        self.server.setblocking(False)
        self.silent = silent
        self._one_way = one_way

    async def relay(self, port: int) -> None:
        with suppress(OSError, ExceptionGroup):
            await asyncio.get_running_loop().sock_connect(self.server, (HOST, port))
            async with asyncio.TaskGroup() as tasks:
                for source, sink in (self.client, self.server), (self.server, self.client):
                    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    in_flight: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue(1024)
                    tasks.create_task(self._receive(source, in_flight))
                    tasks.create_task(self._deliver(in_flight, sink))
        # A task group that fails while it is being cancelled swallows the cancellation.
        if self.silent and not ((task := asyncio.current_task()) and task.cancelling()):
            await asyncio.Future()

    def reset_on_close(self) -> None:
        for end in self.client, self.server:
            end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)

    def close(self) -> None:
        self.client.close()
        self.server.close()

    async def _receive(
        self, source: socket.socket, in_flight: asyncio.Queue[tuple[float, bytes]]
    ) -> None:
        loop = asyncio.get_running_loop()
        while True:
            try:
                data = await loop.sock_recv(source, 1 << 16)
            except ConnectionError:
                data = b""
            await in_flight.put((loop.time() + self._one_way, data))
            if not data:
                return

    async def _deliver(
        self, in_flight: asyncio.Queue[tuple[float, bytes]], sink: socket.socket
    ) -> None:
        loop = asyncio.get_running_loop()
        data = b"-"
        while data:
            due, data = await in_flight.get()
            await asyncio.sleep(due - loop.time())
            if self.silent:
                continue
            if data:
                await loop.sock_sendall(sink, data)
            else:
                sink.shutdown(socket.SHUT_WR)


class SlowLink:
    """A context manager that relays `port` to `target_port` from a thread of its own."""

    host = HOST

    def __init__(self, target_port: int, *, rtt: float = 0.0) -> None:
        """`rtt` is the round-trip time to add, in seconds."""
        self.connections = 0
        self.most_open = 0
        self._target_port = target_port
        self._one_way = rtt / 2
        self._cut_off = False
        self._open: dict[asyncio.Task[None], _Connection] = {}

    def __enter__(self) -> Self:
        self._listener = socket.create_server((HOST, 0), backlog=1024)
        self._listener.setblocking(False)
        self.port: int = self._listener.getsockname()[1]
        self._loop = asyncio.new_event_loop()
        self._closing = asyncio.Event()
        self._thread = threading.Thread(
            target=self._loop.run_until_complete, args=[self._serve()], daemon=True
        )
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join()
        self._loop.close()
        self._listener.close()

    def go_silent(self) -> None:
        """Swallow all that open connections send, as a firewall does. New ones work."""
        self._in_loop(self._silence_all)

    def reset(self) -> None:
        """Reset every open connection. New ones work."""
        self._in_loop(self._reset_all)

    def cut_off(self) -> None:
        """Go silent for new connections too, until `restore`."""
        self._cut_off = True
        self.go_silent()

    def restore(self) -> None:
        self._cut_off = False

    def _in_loop(self, action: Callable[[], None]) -> None:
        async def act() -> None:
            action()

        asyncio.run_coroutine_threadsafe(act(), self._loop).result()

    def _silence_all(self) -> None:
        for connection in self._open.values():
            connection.silent = True

    def _reset_all(self) -> None:
        self._silence_all()
        for task, connection in self._open.items():
            connection.reset_on_close()
            task.cancel()

    async def _serve(self) -> None:
        self._loop.add_reader(self._listener, self._accept)
        await self._closing.wait()
        self._loop.remove_reader(self._listener)
        self._reset_all()
        await asyncio.gather(*self._open, return_exceptions=True)

    def _accept(self) -> None:
        client, _ = self._listener.accept()
        client.setblocking(False)
        connection = _Connection(client, self._one_way, self._cut_off)
        task = self._loop.create_task(connection.relay(self._target_port))
        task.add_done_callback(lambda task: self._open.pop(task).close())
        self._open[task] = connection
        self.connections += 1
        self.most_open = max(self.most_open, len(self._open))
