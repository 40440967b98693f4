"""filebell inside a FastAPI application: uploads are counted as they land in a folder.

mkdir uploads && uvicorn main:api
"""

import os
from contextlib import asynccontextmanager

from fastapi import FastAPI

import filebell

bell = filebell.App(state="filebell.db")
uploads = bell.listener("uploads", "uploads/*.csv", stable_for=os.environ.get("STABLE_FOR", "2s"))
line_counts: dict[str, int] = {}


@bell.flow(uploads, retries=3, concurrency=4)
async def count_lines(job: filebell.Job) -> None:
    async with job.file.open() as stream:
        line_counts[job.file.name] = sum([chunk.count(b"\n") async for chunk in stream])


@asynccontextmanager
async def lifespan(api: FastAPI):
    # It leaves the signals to uvicorn, and lets running jobs finish on the way out.
    async with bell.running() as api.state.bell:
        yield


api = FastAPI(lifespan=lifespan)


@api.get("/lines")
async def lines() -> dict[str, int]:
    return line_counts


@api.get("/why")
async def why(name: str) -> dict:
    return (await api.state.bell.why("uploads", name)).to_json()
