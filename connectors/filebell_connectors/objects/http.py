"""For the stores that are reached by plain HTTP requests."""

import ssl
from collections.abc import Mapping
from typing import Any, NamedTuple

import aiohttp

from filebell_connectors.objects.requests import receive


class Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes


def new_session(tls: ssl.SSLContext, connections: int, **settings: Any) -> aiohttp.ClientSession:
    """A session that gives a file's bytes as they are stored, and leaves deadlines to us."""
    return aiohttp.ClientSession(
        **{"trust_env": True, **settings, "timeout": aiohttp.ClientTimeout()},
        connector=aiohttp.TCPConnector(ssl=tls, limit=connections),
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
    )


async def read_reply(response: aiohttp.ClientResponse) -> Reply:
    async with response:
        return Reply(response.status, response.headers, await receive(response.content.iter_any()))
