"""The pool of Temporal workers, with a service that is killed half-way."""

import lzma
import os
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from temporalio.client import Client

from tests.support.clock import eventually
from tests.support.commands import filebell, objects, running

EXAMPLE = Path(__file__).parents[2] / "examples" / "temporal_worker"
PART = b"0123456789abcdef" * 65536


@pytest.mark.anyio
async def test_a_pool_works_on_one_workflow_although_the_service_is_killed(temporal, tmp_path):
    folder = shutil.copytree(EXAMPLE, tmp_path / "pool")
    (folder / "in").mkdir()
    (folder / "in/big").write_bytes(PART * 6)
    place = {"cwd": folder, "env": os.environ | {"TEMPORAL_ADDRESS": temporal.url}}
    client = await Client.connect(temporal.url)

    async def runs():
        return [run.run_id async for run in client.list_workflows("TaskQueue = 'filebell-example'")]

    with running("run", **place) as service:
        before = await eventually(runs, 60)
        service.end(signal.SIGKILL)
    with ExitStack() as stack:
        pids = set()
        for _ in range(2):
            command = [sys.executable, "worker.py"]
            worker = stack.enter_context(subprocess.Popen(command, **place))
            stack.callback(worker.kill)
            pids.add(worker.pid)
        (job,) = objects(filebell("run", "--once", "--json", **place))
    result = job["steps"][0]["result"]
    assert (job["attempt"], result["parts"]) == (2, 6)
    assert result["compressed"] == 6 * len(lzma.compress(PART))
    assert result["workers"]
    assert set(result["workers"]) <= pids
    assert await runs() == before
