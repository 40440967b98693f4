"""The deployment examples agree with each other, and with the service."""

import os
import re
import signal
import socket
import tempfile
from pathlib import Path

import httpx
import pytest

from localservers.network import free_port
from tests.support.commands import PATIENCE, filebell, running, until

DEPLOY = Path(__file__).parents[2] / "examples" / "deploy"


def number(path, key):
    return int(re.search(rf"^\s*{key}\W+(\d+)", (DEPLOY / path).read_text(), re.M)[1])


@pytest.mark.parametrize(
    ("config", "manager", "key"),
    [
        ("filebell.toml", "filebell.service", "TimeoutStopSec"),
        ("kubernetes/filebell.toml", "kubernetes/deployment.yaml", "terminationGracePeriodSeconds"),
    ],
)
def test_jobs_have_time_to_finish_before_the_service_is_killed(config, manager, key):
    assert number(manager, key) >= number(config, "shutdown_timeout") + 10


def test_the_units_commands_notify_feed_the_watchdog_and_reload(tmp_path):
    config = re.sub('"/(var/lib/filebell|srv/orders)/', '"', (DEPLOY / "filebell.toml").read_text())
    (tmp_path / "filebell.toml").write_text(config)
    (tmp_path / "in").mkdir()
    unit = (DEPLOY / "filebell.service").read_text().replace("/etc/filebell/", "")
    start, check = (line.split() for line in re.findall("=/opt/filebell/bin/filebell (.*)", unit))
    filebell(*check, cwd=tmp_path)
    with (
        tempfile.TemporaryDirectory() as short,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd,
    ):
        systemd.bind(f"{short}/notify")
        systemd.settimeout(PATIENCE)
        env = os.environ | {"NOTIFY_SOCKET": f"{short}/notify", "WATCHDOG_USEC": "600000"}

        def hears(*messages):
            for message in messages:
                until(lambda message=message: message in systemd.recv(1000).split())

        with running(*start, cwd=tmp_path, env=env) as service:
            hears(b"READY=1", b"WATCHDOG=1")
            service.process.send_signal(signal.SIGHUP)
            hears(b"RELOADING=1", b"READY=1")
            assert service.end(signal.SIGTERM) == 0


def test_the_pods_config_runs_on_postgres_and_answers_its_probes(postgres_address, tmp_path):
    port, manifest = free_port(), (DEPLOY / "kubernetes/deployment.yaml").read_text()
    listen = f"0.0.0.0:{number('kubernetes/deployment.yaml', 'containerPort')}"
    config = (DEPLOY / "kubernetes/filebell.toml").read_text()
    local = {"/run/secrets/filebell": tmp_path, "s3://example-bucket": tmp_path}
    for theirs, ours in {**local, listen: f"127.0.0.1:{port}"}.items():
        assert theirs in config
        config = config.replace(theirs, str(ours))
    files = {"filebell.toml": config, "state-url": postgres_address, "token": "a-long-enough-token"}
    for name, text in files.items():
        (tmp_path / name).write_text(f"{text}\n")
    (tmp_path / "in").mkdir()
    arguments = re.search(r"args: \[(.*)\]", manifest)[1].replace("/etc/filebell/", "").split(", ")
    with running(*arguments, cwd=tmp_path) as service:
        service.says("running (listeners")
        # The kubelet names the pod's address as the host.
        answers = {
            path: httpx.get(f"http://127.0.0.1:{port}{path}", headers={"host": "10.1.2.3:8780"})
            for path in re.findall(r"path: (/\w+z)", manifest)
        }
        assert service.end(signal.SIGTERM) == 0
    assert {path: x.status_code for path, x in answers.items()} == {"/healthz": 200, "/readyz": 200}
