"""The flows' `call` steps. They run inside filebell, and write what they read to a pipe."""

import asyncio
import json
import os
import time
from typing import TYPE_CHECKING

from campaign.checker.cases import REFUSED
from campaign.contents import digest_of

if TYPE_CHECKING:
    from filebell import Job

PIPE_VARIABLE = "CAMPAIGN_PIPE"


async def read(job: "Job") -> None:
    await _note(job, b"" if job.event.kind == "deleted" else await job.file.read_bytes())


async def read_local_path(job: "Job") -> None:
    """As a command would: nothing checks the version while it reads."""
    [path] = await job.fetch()
    await _note(job, path.read_bytes())


async def refuse_some(job: "Job") -> None:
    if REFUSED in job.file.name:
        raise ValueError("refused on purpose")


async def _note(job: "Job", data: bytes) -> None:
    event, digest = job.event, digest_of(data)
    delivery = [job.id, event.id, event.kind, event.file.path, len(data), digest, time.time()]
    os.write(int(os.environ[PIPE_VARIABLE]), json.dumps([job.flow, *delivery]).encode() + b"\n")
    if digest.startswith("0"):
        await asyncio.sleep(0.2)  # So that some have done their work when a fault strikes.
