"""A Temporal worker that finds out how well files compress. Start as many as you like.

The workflow cuts each file into parts, and every free worker of the pool takes the next part.
"""

import asyncio
import lzma
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.common import RetryPolicy
from temporalio.worker import Worker

PART = 1024 * 1024
PARTS_AT_ONCE = 100


@dataclass
class Part:
    path: str
    offset: int


@activity.defn
def compress(part: Part) -> tuple[int, int]:
    """The compressed size, and the process that worked it out."""
    with open(part.path, "rb") as file:
        file.seek(part.offset)
        return len(lzma.compress(file.read(PART))), os.getpid()


@workflow.defn
class MeasureCompression:
    @workflow.run
    async def run(self, job: dict[str, Any]) -> dict[str, Any]:
        """`job` is filebell's job as JSON; what this returns becomes the step's result."""
        parts = [
            Part(file["url"].removeprefix("file://"), offset)
            for file in job["files"]
            for offset in range(0, file["size"], PART)
        ]
        done: list[tuple[int, int]] = []
        for start in range(0, len(parts), PARTS_AT_ONCE):
            done += await asyncio.gather(*map(self._compress, parts[start : start + PARTS_AT_ONCE]))
        sizes, workers = [size for size, _ in done], {worker for _, worker in done}
        return {"parts": len(parts), "compressed": sum(sizes), "workers": sorted(workers)}

    async def _compress(self, part: Part) -> tuple[int, int]:
        return await workflow.execute_activity(
            compress,
            part,
            start_to_close_timeout=timedelta(minutes=5),
            retry_policy=RetryPolicy(maximum_attempts=3),
        )


async def main() -> None:
    client = await Client.connect(os.environ.get("TEMPORAL_ADDRESS", "localhost:7233"))
    with ThreadPoolExecutor(1) as threads:
        worker = Worker(
            client,
            task_queue="filebell-example",
            workflows=[MeasureCompression],
            activities=[compress],
            activity_executor=threads,
            max_concurrent_activities=1,
        )
        print("ready", flush=True)
        await worker.run()


if __name__ == "__main__":
    asyncio.run(main())
