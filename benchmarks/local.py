"""Local disk: an unchanged scan, a new file's delay, and how long the event loop is held."""

import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import anyio

import filebell
from benchmarks.harness import Result, engine, require_same, timed, timed_async


def fill(root, folders, files_each):
    for number in range(folders):
        folder = Path(root, f"d{number:05}")
        folder.mkdir(parents=True, exist_ok=True)
        for file in range(files_each):
            os.close(os.open(f"{folder}/file_{file:08}.csv", os.O_CREAT | os.O_WRONLY))


def find(root):
    command = ["find", root, "-type", "f", "-printf", r"%P\t%s\t%T@\n"]
    return subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout


def watchdog_seconds(root):
    from watchdog.utils.dirsnapshot import DirectorySnapshot, DirectorySnapshotDiff

    before = DirectorySnapshot(root)
    seconds, _ = timed(lambda: DirectorySnapshotDiff(before, DirectorySnapshot(root)))
    return seconds, [os.path.relpath(path, root) for path in before.paths if not before.isdir(path)]


async def scans(root):
    longest_gap = 0.0

    async def tick():
        nonlocal longest_gap
        while True:
            start = time.perf_counter()
            await anyio.sleep(0.005)
            longest_gap = max(longest_gap, time.perf_counter() - start)

    async with engine(root, recursive=True, existing=True, stable_for=0) as ours:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(tick)
            await ours.scan()
            await ours.scan()
            tasks.cancel_scope.cancel()
        seconds, _ = await timed_async(ours.scan, runs=5)
        return seconds, longest_gap, await ours.paths()


async def delay_of_a_new_file(root, state):
    delays = []
    async with filebell.watch(
        root, recursive=True, interval="1m", stable_for=0, state=state
    ) as news:
        for number in range(9):
            await anyio.sleep(0.2)
            start = time.perf_counter()
            Path(root, "d00001", f"new_{number}.csv").write_text("data")
            event = await anext(news)
            delays.append(time.perf_counter() - start)
            require_same("the writer", [event.file.name], [f"new_{number}.csv"])
    return statistics.median(delays)


def measure(scale=1.0):
    folders = max(round(200 * scale), 2)
    with tempfile.TemporaryDirectory() as work:
        root = f"{work}/in"
        fill(root, folders, 1000)
        os.sync()
        ours, longest_gap, paths = anyio.run(scans, root)
        find_seconds, found = timed(lambda: find(root), runs=5)
        require_same("find", paths, [line.split("\t")[0] for line in found.decode().splitlines()])
        watchdog, seen = watchdog_seconds(root)
        require_same("watchdog", paths, seen)
        delay = anyio.run(delay_of_a_new_file, root, f"{work}/state.db")
    unchanged = f"Local, unchanged, {folders} folders of 1,000"
    return [
        Result(unchanged, ours, "find -printf", find_seconds, at_most=2),
        Result(unchanged, ours, "watchdog", watchdog, at_least=6),
        Result("A new file in that tree is reported", delay, "one find", find_seconds, at_least=5),
        Result(
            "Longest hold of the event loop in a scan", longest_gap, "the limit", 0.1, at_most=1
        ),
    ]
