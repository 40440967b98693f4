"""Tokens, other sites, secrets and limits."""

import hmac
import json
import re
import socket

import anyio
import pytest

from filebell.web import limits
from tests.support.http import HTTP, ORDERS, READ_TOKEN, TOKEN, bearer, serving

pytestmark = pytest.mark.anyio


async def operations(api):
    document = await api.get("openapi.json")
    for path, methods in document["paths"].items():
        for method in methods:
            yield method.upper(), re.sub(r"\{\w+\}", "orders", path)


async def test_every_route_needs_the_token_and_the_read_token_cannot_act(tmp_path):
    async with serving(tmp_path) as api:
        routes = [route async for route in operations(api)]
        assert len(routes) > 20
        for method, path in [*routes, ("GET", "/api/v1/openapi.json"), ("GET", "/elsewhere")]:
            answer = await api.anyone.request(method, path)
            assert (answer.status_code, answer.headers["www-authenticate"]) == (401, "Bearer")
            if method != "GET":
                answer = await api.anyone.request(method, path, headers=bearer(READ_TOKEN))
                assert answer.status_code == 403
        for wrong in (f"Bearer {TOKEN}x", f"Bearer {TOKEN[:-1]}", "Bearer", TOKEN, b"Bearer \xff"):
            answer = await api.anyone.get("/api/v1/jobs", headers={"authorization": wrong})
            assert answer.status_code == 401
        assert (await api.anyone.get(f"/api/v1/jobs?token={TOKEN}")).status_code == 401
        overview = await api.anyone.get("/api/v1/overview", headers=bearer(READ_TOKEN))
        assert overview.json()["can_act"] is False
        for path in ("/", "/healthz", "/readyz", "/metrics"):
            assert (await api.anyone.get(path)).status_code == 200


async def test_tokens_are_compared_in_constant_time(tmp_path, monkeypatch):
    async with serving(tmp_path) as api:
        lengths = []
        monkeypatch.setattr(hmac, "compare_digest", lambda *both: lengths.extend(map(len, both)))
        await api.get("jobs", 401)
        assert lengths == [32] * 4


async def test_another_site_can_neither_read_nor_act(tmp_path):
    async with serving(tmp_path, 'hosts = ["feeds.example"]' + ORDERS) as api:
        own = f"http://127.0.0.1:{api.port}"
        for headers in (
            {"origin": "https://other.example"},
            {"origin": "null"},
            {"origin": f"http://127.0.0.1:{api.port + 1}"},
            {"sec-fetch-site": "cross-site"},
            {"sec-fetch-site": "same-site"},
            {"host": "rebound.example", "origin": "http://rebound.example"},
            {"host": "127.0.0.1.rebound.example", "sec-fetch-site": "same-origin"},
        ):
            for method, path in [
                ("GET", "/metrics"),
                ("GET", "/api/v1/events"),
                ("OPTIONS", "/api/v1/events"),
                ("POST", "/api/v1/listeners/orders/pause"),
            ]:
                answer = await api.anyone.request(method, path, headers=headers | bearer())
                assert answer.status_code == 403, (headers, path)
                assert "access-control-allow-origin" not in answer.headers
        assert (await api.get("listeners/orders"))["status"] == "running"
        for headers in (
            {"origin": own},
            {"host": "localhost:9000"},
            {"host": "[::1]:9000"},
            {"host": "Feeds.example", "origin": "https://feeds.example"},
        ):
            assert (await api.client.get("events", headers=headers)).status_code == 200
        link = await api.anyone.get("/", headers={"sec-fetch-site": "cross-site"})
        assert link.status_code == 200


async def test_nothing_is_run_as_markup_or_read_outside_the_monitor(tmp_path):
    async with serving(tmp_path) as api:
        for path in ("/", "/api/v1/jobs/<script>", "/static/absent"):
            answer = await api.anyone.get(path, headers=bearer())
            policy = answer.headers["content-security-policy"]
            assert "default-src 'none'" in policy
            assert "frame-ancestors 'none'" in policy
            assert "unsafe" not in policy
            assert answer.headers["x-content-type-options"] == "nosniff"
            assert path == "/" or answer.headers["content-type"] == "application/json"
        for path in ("%2e%2e/gate.py", "..%2fgate.py", "%2f" + __file__, "%00", "x" * 5000, ""):
            assert (await api.anyone.get(f"/static/{path}")).status_code == 404


async def test_secrets_appear_in_no_answer(tmp_path, monkeypatch):
    monkeypatch.setenv("FEED_SECRET", "from-the-environment")
    config = """
allow = ["https://hooks.example", "ftp://feeds@127.0.0.1/"]
[listeners.partner]
url = "ftp://feeds:in-the-url@127.0.0.1/in"
enabled = false
description = "${FEED_SECRET}"
[flows.echo]
params = { key = "${FEED_SECRET}" }
steps = [{ run = ["sh", "-c", "echo $0 $1; exit 1", "{{ params.key }}", "%s"] }]
"""
    hook = {
        "webhook": "https://hooks.example/in-the-path",
        "secret": "signing-key",
        "auth": ["me", "pass-phrase"],
        "headers": {"x-key": "in-a-header"},
    }
    async with serving(tmp_path, config % TOKEN) as api:
        await api.post("flows/echo/submit", status=201)
        source = {"url": "ftp://feeds:put-in-a-url@127.0.0.1/in", "enabled": False}
        answers = [
            await api.items("jobs", status="failed"),
            await api.put("flows/tell", {"enabled": False, "steps": [hook]}),
            await api.put("flows/bad", {"steps": [hook | {"auth": {"pasword": "typo-key"}}]}, 422),
            await api.put("listeners/new", source),
            *[await api.get(path) for path in ("overview", "listeners", "flows", "alerts")],
            (await api.anyone.get("/metrics")).text,
        ]
    text = json.dumps(answers)
    assert answers[0][0]["steps"][0]["result"]["stdout"] == "${FEED_SECRET} ***\n"
    assert not re.search(
        "from-the-environment|in-the-url|in-the-path|signing-key|pass-phrase|in-a-header"
        f"|put-in-a-url|typo-key|{TOKEN}",
        text,
    )


async def test_bodies_are_json_within_limits(tmp_path):
    async def endless():
        for _ in range(limits.LARGEST_BODY // 1000 + 1):
            yield b" " * 1000

    async with serving(tmp_path) as api:
        for body, status in [
            (b'\xef\xbb\xbf{"paths":\r\n["a.csv"]}', 202),
            (b" " * (limits.LARGEST_BODY + 1), 413),
            (endless(), 413),
            (b"[" * 100_000, 422),
            (b"[" * 40 + b"]" * 40, 422),
            (b'{"paths": NaN}', 422),
            (b"\xff", 422),
            (b'{"paths": ["\\ud800"]}', 422),
            (b'{"paths": ["\\udce9"]}', 202),
            (b'{"\\udcff": 1}', 422),
            (json.dumps({"paths": ["a"] * (limits.MOST_PATHS + 1)}), 422),
        ]:
            answer = await api.client.post("listeners/orders/scan", content=body)
            assert answer.status_code == status, answer.text


async def test_open_streams_are_limited_and_a_closed_one_frees_its_place(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MOST_STREAMS", 2)
    async with serving(tmp_path) as api, api.stream("changes/stream"):
        async with api.stream("events/stream"):
            assert "limit" in (await api.get("events/stream", 429))["detail"]
        with anyio.fail_after(30):
            while True:
                async with api.client.stream("GET", "events/stream") as answer:
                    if answer.status_code == 200:
                        break


async def test_a_slow_client_holds_up_nobody(tmp_path):
    request = "GET /api/v1/events/stream?after=0 HTTP/1.1\r\nhost: localhost\r\n"
    request += f"authorization: Bearer {TOKEN}\r\n\r\n"
    with socket.socket() as slow:
        slow.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        async with serving(tmp_path) as api:
            slow.connect(("127.0.0.1", api.port))
            slow.sendall(request.encode())
            await api.add_events(f"{number}{'x' * 2000}" for number in range(2000))
            async with api.stream("events/stream?after=0") as frame:
                while (await frame())["id"] != "2000":
                    pass
            (tmp_path / "in/a.csv").write_text("x")
            await api.items("events", after=2000)
        # The service has stopped without waiting for it.
        assert slow.recv(15) == b"HTTP/1.1 200 OK"


async def test_a_silent_client_is_dropped(tmp_path, monkeypatch):
    async with serving(tmp_path, http=HTTP) as api:
        monkeypatch.setattr(limits, "PATIENCE", 0.05)
        async with await anyio.connect_tcp("127.0.0.1", api.port) as silent:
            await silent.send(b"GET / HT")
            with (
                anyio.fail_after(30),
                pytest.raises((anyio.EndOfStream, anyio.BrokenResourceError)),
            ):
                await silent.receive()
