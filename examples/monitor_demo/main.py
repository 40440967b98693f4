"""Runs the service on sample feeds in a temporary folder, and prints the monitor's link."""

import contextlib
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import anyio
import history
import httpx
from senders import SENDERS

INVITATION = """\
The monitor is at {link}

Things to try:
  - Open the job that failed, read why, and retry it.
  - Ask why INV-2040.xml, of the listener invoices, was not picked up.
  - Find out what the set of the store porto lacks, under Jobs.
  - Drop a file of your own in {feeds}/bank-statements

Ctrl-C stops the demo and deletes its files."""


def free_port():
    with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", 8780)):
        return 8780
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def prepare(work):
    for name in "filebell.toml", "steps.sh":
        shutil.copy(Path(__file__).with_name(name), work)
    for listener in history.FEEDS:
        (work / "feeds" / listener).mkdir(parents=True)
    anyio.run(history.make_up, work)


def has_scanned(address, token):
    """Files that are there before the first scan would be passed over."""
    headers = {"Authorization": f"Bearer {token}"}
    try:
        answer = httpx.get(f"{address}/api/v1/listeners", headers=headers, trust_env=False)
        listeners = answer.raise_for_status().json()["items"]
    except httpx.HTTPError:
        return False
    return all(each["last_scan"] for each in listeners if each["name"] in SENDERS)


def send(feeds, service):
    due = {sender(feeds / name): 0 for name, sender in SENDERS.items()}
    while service.poll() is None:
        for sender, moment in due.items():
            if moment <= time.monotonic():
                due[sender] = time.monotonic() + next(sender)
        time.sleep(0.2)


def serve(work, log):
    port, token = free_port(), secrets.token_urlsafe(18)
    address = f"http://127.0.0.1:{port}"
    env = os.environ | {"DEMO_PORT": str(port), "DEMO_TOKEN": token}
    command = [sys.executable, "-m", "filebell", "run"]
    with subprocess.Popen(command, cwd=work, env=env, stderr=log, process_group=0) as service:
        try:
            while not has_scanned(address, token):
                if service.poll() is not None:
                    return
                time.sleep(0.2)
            link = f"{address}/#token={token}"
            print(INVITATION.format(link=link, feeds=work / "feeds"), flush=True)
            send(work / "feeds", service)
        finally:
            service.terminate()


def main():
    for stop in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        signal.signal(stop, signal.default_int_handler)
    with (
        contextlib.suppress(KeyboardInterrupt),
        tempfile.TemporaryDirectory(prefix="filebell-demo-") as folder,
        tempfile.TemporaryFile("w+") as log,
    ):
        prepare(Path(folder))
        serve(Path(folder), log)
        log.seek(0)
        sys.exit(f"The service has stopped. Its log ends:\n{''.join(log.readlines()[-20:])}")


if __name__ == "__main__":
    main()
