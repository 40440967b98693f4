"""Three real services on one hot folder, through every fault that a cluster is meant to survive."""

import signal
import time
from collections import defaultdict
from contextlib import ExitStack
from itertools import count

import pytest

import localservers
from tests.support.commands import filebell, objects, running, until
from tests.support.states import run_sql

CONFIG = """
state = "${STATE}"

[listeners.in]
url = "in"
stable_for = 0
interval = "200ms"

[flows.load]
listener = "in"
concurrency = 6
max_crashes = 100
hot_folder = { done = "./done", result_file = false }
steps = [{ run = ["sh", "-c", '''
  echo "$FILEBELL_PATH $FILEBELL_JOB_ID" >> started
  while [ -e hold ]; do sleep 0.1; done
'''] }]
"""
SHORT_LEASE = "?lease=3s"


class Cluster:
    def __init__(self, folder, server, stack):
        self.folder, self.server, self._stack = folder, server, stack
        self.names, self._numbers = [], count()
        (folder / "in").mkdir()
        (folder / "filebell.toml").write_text(CONFIG)

    def start(self, url):
        node = running("run", "--max-jobs", 2, cwd=self.folder, env=self._env(url))
        return self._stack.enter_context(node)

    def show(self, *arguments):
        done = filebell(*arguments, "--json", cwd=self.folder, env=self._env(self.server.url))
        return objects(done)

    def _env(self, url):
        return {"STATE": url, "PATH": "/usr/bin:/bin"}

    def drop(self, files):
        for _ in range(files):
            self.names.append(name := f"{next(self._numbers):03}.csv")
            (self.folder / "new").write_text(name)
            (self.folder / "new").rename(self.folder / "in" / name)

    def occupy(self, *nodes):
        """Leave each of the nodes in the middle of a job, with more jobs waiting."""
        (self.folder / "hold").touch()
        self.drop(12)
        until(lambda: {node.process.pid for node in nodes} <= self._pids("jobs"))

    def finish(self):
        """Let the jobs end, with more files coming, and wait for all of them."""
        (self.folder / "hold").unlink(missing_ok=True)
        self.drop(12)
        until(lambda: len(list(self.folder.glob("done/*"))) >= len(self.names))

    def has_joined(self, *nodes):
        pids = {pid for (pid,) in run_sql(self.server.url, "SELECT pid FROM nodes")}
        return {node.process.pid for node in nodes} == pids

    def listens(self, node):
        return node.process.pid in self._pids("listeners")

    def _pids(self, table):
        query = f"SELECT pid FROM {table} JOIN nodes ON owner = nodes.id"
        return {pid for (pid,) in run_sql(self.server.url, query)}


@pytest.mark.timeout(300)
def test_every_file_ends_in_done_once_under_one_job(tmp_path, start_server, slow_link):
    server = start_server(localservers.Postgres())
    link = slow_link(server)
    with ExitStack() as stack:
        cluster = Cluster(tmp_path, server, stack)
        doomed = cluster.start(server.url)
        doomed.says("watching")
        frozen = cluster.start(server.url + SHORT_LEASE)
        distant = cluster.start(server.through(link).url + SHORT_LEASE)

        cluster.occupy(doomed, frozen, distant)
        assert cluster.listens(doomed)
        doomed.end(signal.SIGKILL)
        killed = time.monotonic()
        until(lambda: cluster.listens(frozen) or cluster.listens(distant))
        assert time.monotonic() - killed < 15
        spare = cluster.start(server.url + SHORT_LEASE)
        cluster.finish()

        cluster.occupy(frozen, distant, spare)
        frozen.process.send_signal(signal.SIGSTOP)
        cluster.finish()
        until(lambda: cluster.has_joined(distant, spare))
        frozen.process.send_signal(signal.SIGCONT)

        cluster.occupy(frozen, distant, spare)
        link.cut_off()
        cluster.finish()
        until(lambda: cluster.has_joined(frozen, spare))
        link.restore()

        cluster.occupy(frozen, distant, spare)
        (tmp_path / "hold").unlink()
        server.restart()
        cluster.finish()

        until(lambda: cluster.has_joined(frozen, distant, spare))
        assert [node.end(signal.SIGTERM) for node in (frozen, distant, spare)] == [0, 0, 0]
        jobs = cluster.show("jobs", "--limit", 1000)

    assert {path.name: path.read_text() for path in tmp_path.glob("done/*")} == {
        name: name for name in cluster.names
    }
    assert [path for path in (tmp_path / "in").rglob("*") if path.is_file()] == []
    assert {job["status"] for job in jobs} == {"succeeded"}
    assert len(jobs) == len(cluster.names)
    ids = defaultdict(set)
    for line in (tmp_path / "started").read_text().splitlines():
        ids[line.split()[0]].add(line.split()[1])
    assert ids == {job["events"][0]["file"]["path"]: {job["id"]} for job in jobs}
    assert sum(job["attempt"] > 1 for job in jobs) >= 3
