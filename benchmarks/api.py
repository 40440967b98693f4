"""The API with a million events and jobs stored, against itself with a thousand."""

import re
import sqlite3
import statistics
import subprocess
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import httpx

from benchmarks.harness import FILEBELL, Result
from filebell.state.database import backend_for

FEW, MANY, RUNS = 1000, 1_000_000, 31
HISTORY = 20 * 86400

CONFIG = """
http = { listen = "127.0.0.1:0", token = "benchmark" }
listeners = { l0 = { url = "in", enabled = false }, l1 = { url = "in", enabled = false } }
flows = { f0 = {}, f1 = {} }
"""
NUMBERS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < :count)"
FILLING = (
    f"""{NUMBERS} INSERT INTO events (seq, id, listener, kind, time, is_muted, source, path, size,
        modified_ns, version, is_folder)
    SELECT i, printf('%032x', i), 'l' || (i % 2), 'arrived', :start + i * :step, 0, 'file:///in',
        printf('eu/orders_%07d.csv', i), 100, 0, 'v', 0 FROM n""",
    """INSERT INTO jobs (seq, id, flow, origin, created, status, attempt, crashes,
        is_cancel_requested, finished, holds_files, is_stuck)
    SELECT seq, printf('%020x', seq), 'f' || (seq % 2), 'event', time,
        CASE WHEN seq <= 200 THEN 'failed' ELSE 'succeeded' END, 1, 0, 0, time, 0, 0 FROM events""",
    """INSERT INTO job_files (job, position, event_seq, event_id, listener, kind, time, source,
        path, size, modified_ns, version, is_folder)
    SELECT seq, 0, seq, id, listener, kind, time, source, path, size, modified_ns, version,
        is_folder FROM events""",
    """INSERT INTO alerts (kind, about, key, message, raised_at, resolved_at, is_routed)
    SELECT 'job_failed', flow, id, 'failed', created, CASE WHEN seq > 200 THEN created END, 1
    FROM jobs WHERE seq <= 200 OR seq % 10 = 0""",
    """INSERT INTO event_counts (listener, hour, kind, count)
    SELECT listener, CAST(time / 3600 AS INTEGER), kind, count(*) FROM events
    WHERE time > :start + 18 * 86400 GROUP BY 1, 2, 3""",
)
# Each with the items that it must give.
REQUESTS = {
    "the overview": ("overview", None),
    "the newest events": ("events?order=newest", 100),
    "events from the middle": ("events?after={middle}", 100),
    "a listener's events of some days": ("events?listener=l1&since=15d&until=5d&order=newest", 100),
    "a page of a search for a rare name": ("events?name=absent&order=newest", 0),
    "the open alerts": ("alerts?status=open", 100),
    "the newest jobs": ("jobs", 100),
    "jobs from the middle": ("jobs?cursor={middle}", 100),
    "a flow's old failed jobs": ("jobs?flow=f1&status=failed", 100),
    "jobs of some days": ("jobs?since=15d&until=5d", 100),
    "the jobs of one file": ("jobs?listener=l1&path=eu/orders_0000501.csv", 1),
}


def fill(state, count):
    with closing(backend_for(state)) as backend:
        backend.connect().close()
    values = {"count": count, "start": time.time() - HISTORY, "step": HISTORY / count}
    with closing(sqlite3.connect(state)) as connection, connection:
        connection.execute("PRAGMA cache_size = -200000")
        for statement in FILLING:
            connection.execute(statement, values)


@contextmanager
def served(count):
    """Gives a function that times one request."""
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        Path(folder, "filebell.toml").write_text(CONFIG)
        fill(Path(folder, "filebell.db"), count)
        process = subprocess.Popen([FILEBELL, "run"], cwd=folder, stderr=subprocess.PIPE, text=True)
        stack.enter_context(process)
        stack.callback(process.terminate)
        url = next(x[0] for line in process.stderr if (x := re.search(r"http://\S+", line)))
        client = httpx.Client(headers={"authorization": "Bearer benchmark"}, trust_env=False)
        stack.enter_context(client)

        def seconds(path, items):
            start = time.perf_counter()
            answer = client.get(f"{url}/api/v1/{path.format(middle=count // 2)}")
            elapsed = time.perf_counter() - start
            found = answer.raise_for_status().json().get("items")
            if items is not None and len(found) != items:
                raise AssertionError(f"{path} gave {len(found)} items, not {items}")
            return elapsed

        yield seconds


def measure(scale: float = 1.0) -> list[Result]:
    many, results = max(int(MANY * scale), FEW), []
    with served(many) as large, served(FEW) as small:
        for name, request in REQUESTS.items():
            # In turns, so that other load falls on both alike.
            pairs = [(large(*request), small(*request)) for _ in range(RUNS)]
            ours, theirs = (1000 * statistics.median(times) for times in zip(*pairs, strict=True))
            work = f"API, {many:,} events and jobs: {name}"
            results.append(Result(work, ours, f"with {FEW:,}", theirs, "ms", at_most=3))
    return results
