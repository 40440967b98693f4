"""Gathers the evidence: events and jobs from filebell's commands, and the folders as they are."""

import json
import os
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from campaign.checker.evidence import Event, Evidence, Found, Job
from campaign.contents import digest_of
from campaign.feeds import Feed
from campaign.nodes import node_environment
from campaign.world import Site, World


class Collector:
    """Remembers events and jobs, so the state may be pruned between two looks at it."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._events: dict[str, dict[str, Event]] = defaultdict(dict)
        self._jobs: dict[str, dict[str, Job]] = defaultdict(dict)
        self._objects: dict[tuple[str, str], tuple[int, str]] = {}

    def read_states(self) -> None:
        for site in self._world.sites:
            # Jobs first, so that each one's event is there too.
            for job in _ask(site, "jobs"):
                [event] = job["events"]
                found = Job(job["id"], event["id"], job["status"], job["error"])
                self._jobs[job["flow"]][found.id] = found
            for event in _ask(site, "events"):
                path, size = event["file"]["path"], event["file"]["size"]
                time = datetime.fromisoformat(event["time"]).timestamp()
                told = Event(event["id"], event["seq"], event["kind"], path, size, time)
                self._events[event["listener"]][told.id] = told

    def evidence(self) -> list[Evidence]:
        self.read_states()
        return [
            Evidence(
                feed.name,
                feed.is_hot,
                feed.stable_for,
                feed.drop.log,
                list(self._events[feed.name].values()),
                list(self._jobs[feed.name].values()),
                list(feed.deliveries),
                list(self._found(feed)),
            )
            for feed in self._world.feeds.values()
        ]

    def _found(self, feed: Feed) -> Iterator[Found]:
        places = {name: place.behind for name, place in feed.places.items()}
        if isinstance(source := places["source"], Path):
            places["remade"] = remade = source.with_name("remade")
            yield from (Found("remade", folder.name, 0, "") for folder in remade.glob("*"))
        for name, place in places.items():
            for path, size, digest in _files(place) if isinstance(place, Path) else self._s3(place):
                if not path.startswith((".processing/", ".failed/")):
                    yield Found(name, path, size, digest)

    def _s3(self, prefix: str) -> Iterator[tuple[str, int, str]]:
        s3, bucket = self._world.s3, self._world.minio.bucket
        pages = s3.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=f"{prefix}/")
        for item in (item for page in pages for item in page.get("Contents", [])):
            key, version = item["Key"], (item["Key"], item["ETag"])
            with suppress(s3.exceptions.NoSuchKey):
                if version not in self._objects:
                    data = s3.get_object(Bucket=bucket, Key=key)["Body"].read()
                    self._objects[version] = len(data), digest_of(data)
                yield key.removeprefix(f"{prefix}/"), *self._objects[version]


def _files(root: Path) -> Iterator[tuple[str, int, str]]:
    for folder, _, names in os.walk(root):
        for path in (os.path.join(folder, name) for name in names):
            with suppress(FileNotFoundError), open(path, "rb", buffering=0) as file:
                data = file.read()
                yield path.removeprefix(f"{root}/"), len(data), digest_of(data)


def _ask(site: Site, command: str) -> Iterator[Any]:
    arguments = [sys.executable, "-P", "-m", "filebell", command, "--json", "--state", site.state]
    done = subprocess.run(arguments, env=node_environment(), stdout=subprocess.PIPE, check=True)
    return map(json.loads, done.stdout.splitlines())
