"""The server, as `filebell run` starts, reloads and stops it."""

import os
import pty
import re
import signal
import socket
import subprocess
import sys

import httpx
import pytest

from tests.support.commands import FILEBELL, filebell, until
from tests.support.http import HTTP, ORDERS, TOKEN, bearer, command_serving, write_config

WITHOUT_TOKEN = '[http]\nlisten = "127.0.0.1:0"\n'


@pytest.fixture
def client():
    with httpx.Client(trust_env=False, timeout=60) as opened:
        yield opened


def test_a_made_token_is_private_kept_and_shown_only_on_a_terminal(tmp_path, client):
    write_config(tmp_path, WITHOUT_TOKEN)
    with command_serving(tmp_path) as (command, url):
        file = tmp_path / "filebell.db.token"
        token = file.read_text().strip()
        assert file.stat().st_mode & 0o777 == 0o600
        assert client.get(f"{url}/api/v1/jobs?x={token}", headers=bearer(token)).status_code == 200
        assert command.end(signal.SIGTERM) == 0
        assert str(file) in command.stderr
        assert token not in command.stderr

    screen, terminal = pty.openpty()
    with subprocess.Popen([FILEBELL, "run"], cwd=tmp_path, stderr=terminal) as process:
        os.close(terminal)
        try:
            with open(screen) as lines:
                link = next(line for line in lines if "#token=" in line)
        finally:
            process.kill()
    assert re.search(rf"http://127\.0\.0\.1:\d+/#token={token}$", link.strip())


def test_a_taken_port_is_a_clear_error(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        write_config(tmp_path, HTTP.replace("127.0.0.1:0", address))
        done = filebell("run", cwd=tmp_path, status=1)
    assert f"http.listen: cannot listen on {address}: Address already in use" in done.stderr
    assert not (tmp_path / "filebell.db").exists()


def test_a_reload_changes_tokens_and_allow_but_not_the_port(tmp_path, client):
    write_config(tmp_path, HTTP + 'allow = ["in"]')
    with command_serving(tmp_path) as (command, url):
        inbox = f"{url}/api/v1/listeners/inbox"
        assert client.put(inbox, json={"url": "in"}, headers=bearer()).status_code == 201
        write_config(tmp_path, HTTP.replace(":0", ":1"))
        command.process.send_signal(signal.SIGHUP)
        command.says("moving the port takes a restart")
        assert client.get(inbox, headers=bearer()).json()["problem"] is None

        with client.stream("GET", f"{url}/api/v1/changes/stream", headers=bearer()) as stream:
            write_config(tmp_path, HTTP.replace(TOKEN, "a-new-token"))
            command.process.send_signal(signal.SIGHUP)
            with pytest.raises(httpx.TransportError):
                stream.read()
        command.says("reloaded the config")
        assert client.get(inbox, headers=bearer()).status_code == 401
        assert client.get(inbox, headers=bearer("a-new-token")).json()["status"] == "invalid"


def test_probes_are_answered_while_draining_and_streams_do_not_delay_the_end(tmp_path, client):
    wait = "until [ -e finish ]; do sleep 0.05; done"
    flow = f'[flows.slow]\nsteps = [{{ run = ["sh", "-c", "touch started; {wait}"] }}]'
    write_config(tmp_path, HTTP + ORDERS + flow)
    with command_serving(tmp_path) as (command, url):
        client.post(f"{url}/api/v1/flows/slow/submit", headers=bearer())
        until((tmp_path / "started").exists)
        with client.stream("GET", f"{url}/api/v1/events/stream", headers=bearer()):
            command.process.send_signal(signal.SIGTERM)
            until(lambda: client.get(f"{url}/readyz").status_code == 503)
            assert client.get(f"{url}/healthz").status_code == 200
            (tmp_path / "finish").touch()
            assert command.end() == 0
    assert "error" not in command.stderr


def test_without_http_none_of_it_is_imported(tmp_path):
    program = """
import asyncio, sys, filebell
async def main():
    async with filebell.App().running():
        print({"fastapi", "uvicorn", "prometheus_client", "filebell.web"} & set(sys.modules))
asyncio.run(main())
"""
    assert subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path) == b"set()\n"
