"""Listings, downloads and uploads, each with its requests sent ahead of the replies."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable
from contextlib import suppress

from anyio.lowlevel import checkpoint

from filebell.model.errors import Denied, Missing
from filebell.model.files import Stamp, join_path
from filebell_connectors.remote.entries import Entry, Info
from filebell_connectors.remote.faults import Failed
from filebell_connectors.sftp import wire
from filebell_connectors.sftp.channel import Reply
from filebell_connectors.sftp.client import Client, Handle

# OpenSSH sends 100 names at a time, so three requests see a small folder to its end.
_FIRST_READDIRS = 3
_MOST_READDIRS = 48
# A reply without names is not the end, but neither may such replies go on for ever.
_MOST_EMPTY_REPLIES = 200
_BYTES_AHEAD = 4 * 1024 * 1024
_FSYNC = b"fsync@openssh.com"


async def entries(client: Client, folder: str) -> AsyncGenerator[list[Entry]]:
    batches, empty_in_a_row, ended = 0, 0, False
    async with client.opened(wire.OPENDIR, folder) as handle:
        ahead = deque(handle.send(wire.READDIR) for _ in range(_FIRST_READDIRS))
        # A server may work out of order, so the replies after the end are read too.
        while ahead:
            try:
                reply = ahead.popleft()
                batch = await client.result_or_end(reply, folder, wire.NAME, wire.read_entries)
            except Failed:
                if not ended:
                    raise
                continue
            ended = ended or batch is None
            batches += bool(batch)
            empty_in_a_row = 0 if batch else empty_in_a_row + 1
            if empty_in_a_row > _MOST_EMPTY_REPLIES:
                raise client.faults.failed(folder, "its listing has no end")
            if not ended and (batches >= _FIRST_READDIRS or not ahead):
                wanted = min(max(4 * batches, 1), _MOST_READDIRS)
                ahead.extend(handle.send(wire.READDIR) for _ in range(wanted - len(ahead)))
            if batch:
                yield batch
                await checkpoint()
    if not batches:
        await require_searchable(client, folder)


async def require_searchable(client: Client, folder: str) -> None:
    """OpenSSH lists a folder that may be read but not searched as empty, without even a `.`."""
    with suppress(Failed):
        try:
            await client.look(join_path(folder, "."))
        except Denied:
            raise client.faults.denied(folder, "it may be read but not searched") from None


async def download(client: Client, path: str, expected: Stamp | None) -> AsyncGenerator[bytes]:
    # Looking first also keeps us from opening a pipe, which would block the whole server process.
    before = client.faults.require(path, await client.look(path), expected)
    size = before.size
    how = wire.UINT32.pack(wire.FOR_READING) + wire.NO_ATTRIBUTES
    async with client.opened(wire.OPEN, path, how) as handle:
        ahead: deque[tuple[int, int, Reply]] = deque()
        asked = 0
        while ahead or asked < size:
            while asked < size and len(ahead) * client.read_size < _BYTES_AHEAD:
                ahead.append(_ask(handle, asked, min(client.read_size, size - asked)))
                asked += ahead[-1][1]
            offset, length, reply = ahead.popleft()
            found = await client.result_or_end(reply, path, wire.DATA, wire.read_string)
            if not found or not 0 < len(data := found[0]) <= length:
                raise client.faults.changed(path)
            if len(data) < length:
                # The rest of this block must be asked for again; later blocks will be shorter.
                client.read_size = min(client.read_size, max(len(data), 4096))
                ahead.appendleft(_ask(handle, offset + len(data), length - len(data)))
            yield data
        if expected or not size:
            await _require_end(client, handle, path, before)


async def _require_end(client: Client, handle: Handle, path: str, before: Info) -> None:
    """A size is optional in SFTP, and servers that convert files on the fly understate it."""
    _, _, beyond = _ask(handle, before.size, 1)
    if (after := await client.look(path)) and after.stamp != before.stamp:
        raise client.faults.changed(path)
    more = None
    with suppress(Failed, Denied, Missing):  # Some servers take reading past the end amiss.
        more = await client.result_or_end(beyond, path, wire.DATA, wire.read_string)
    if more and more[0]:
        raise Denied(
            f"{client.faults.url(path)} holds more than the {before.size} bytes that the server "
            "says; have the server report true sizes"
        )


def _ask(handle: Handle, offset: int, length: int) -> tuple[int, int, Reply]:
    reply = handle.send(wire.READ, wire.UINT64.pack(offset), wire.UINT32.pack(length))
    return offset, length, reply


async def upload(client: Client, path: str, chunks: AsyncIterable[bytes]) -> None:
    how = wire.UINT32.pack(wire.FOR_WRITING_ANEW) + wire.NO_ATTRIBUTES
    async with client.opened(wire.OPEN, path, how) as handle:
        ahead: deque[Reply] = deque()
        offset, block_size = 0, client.write_size
        async for chunk in chunks:
            for start in range(0, len(chunk), block_size):
                block = chunk[start : start + block_size]
                place = wire.UINT64.pack(offset) + wire.UINT32.pack(len(block))
                ahead.append(handle.send(wire.WRITE, place, block))
                offset += len(block)
                if len(ahead) * block_size >= _BYTES_AHEAD:
                    await client.done(ahead.popleft(), path)
        while ahead:
            await client.done(ahead.popleft(), path)
        if _FSYNC in client.channel.extensions:
            with suppress(Denied):
                await client.done(
                    client.send(wire.EXTENDED, wire.string(_FSYNC) + handle.name), path
                )
        await client.done(asyncio.shield(handle.close()), path)
