import signal

import pytest

from filebell import App
from filebell.model.errors import ConfigError
from tests.support.clock import eventually
from tests.support.commands import filebell, flags_for, running, until
from tests.support.flows import nothing
from tests.support.hot_folders import local_files
from tests.support.stores import on_stores

pytestmark = pytest.mark.anyio


@pytest.fixture
def app(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    return App(tmp_path / "state.db")


def put(folder, *paths):
    for path in paths:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(path)


def define(app, name, url, hot_folder, rules=None, **keys):
    listener = app.listener(name, url, **{"stable_for": 0, **(rules or {})})
    app.add_flow(f"{name}_flow", listener, steps=[{"call": nothing}], hot_folder=hot_folder, **keys)


@pytest.mark.parametrize(
    ("url", "hot_folder", "rules", "message"),
    [
        ("in", {}, {}, "hot_folder.done: this key is required"),
        ("in", {"done": True}, {}, "hot_folder.done: must be a folder"),
        ("in", {"done": "in"}, {}, "hot_folder.done: files put in the source itself"),
        ("in", {"done": "in/{{ now.year }}"}, {}, "hot_folder.done: files put in the source"),
        ("in", {"done": "d", "results": "source:"}, {}, "hot_folder.results: files put in"),
        ("in", {"done": "source:.processing/d"}, {}, "done: it must not be, or lie in, the proc"),
        ("in", {"done": "/d", "processing": "."}, {}, "processing: it must not hold the source"),
        ("in", {"done": "d", "processing": "s3://b/p"}, {}, "must be on the source's store"),
        ("in", {"done": "d", "processing": "p/{{ now }}"}, {}, "processing cannot be a template"),
        ("in", {"done": "nowhere:d"}, {}, "hot_folder.done: unknown connection 'nowhere'"),
        ("in", {"done": False, "result_file": True}, {}, "name a folder in done"),
        ("in", {"done": "d", "overwite": True}, {}, "did you mean 'overwrite'"),
        ("sftp://127.0.0.1/in", {"done": "done"}, {}, "./done on local disk, or source:../done"),
        ("in", {"done": "d"}, {"exclude_when_not_running": True}, "drop exclude_when_not_running"),
        ("in", {"done": "d"}, {"on": "updated"}, "add arrived"),
    ],
)
def test_what_could_loop_or_lose_files_is_refused(app, url, hot_folder, rules, message):
    def configure():
        define(app, "a", url, hot_folder, rules)
        return app.config

    with pytest.raises(ConfigError) as refused:
        configure()
    assert message in str(refused.value)


def test_it_is_its_listeners_only_flow(app):
    define(app, "a", "in", {"done": "done"})
    app.add_flow("other", "a", steps=[{"call": nothing}])
    with pytest.raises(ConfigError, match="must be its only flow"):
        _ = app.config


def test_hot_folders_may_not_feed_each_other_in_a_circle(app):
    define(app, "a", "one", {"done": "two"})
    define(app, "b", "two", {"done": "one/back"})
    assert app.config.listeners["a"].spec.rules.existing
    define(app, "c", "one/back", {"done": False, "results": "one"})
    with pytest.raises(ConfigError, match="loop for ever"):
        _ = app.config


async def test_many_folders_feed_one_batch(app, tmp_path):
    put(work := tmp_path / "work", "eu/a.csv", "us/a.csv")
    listeners = [app.listener(name, name, stable_for=0) for name in ("eu", "us")]
    hot_folder = {"processing": "processing", "done": work / "done", "result_file": False}
    app.add_flow("f", listeners, steps=[{"call": nothing}], batch={}, hot_folder=hot_folder)
    (job,) = await app.run(once=True)
    found = local_files(work)
    assert (job.status, set(found)) == ("succeeded", {"done/a.csv", "done/a.1.csv"})
    assert set(found.values()) == {b"eu/a.csv", b"us/a.csv"}


async def test_one_flows_done_is_the_next_ones_source(app, tmp_path):
    put(work := tmp_path / "work", "one/a.csv", "one/b.csv")
    define(app, "a", "one", {"done": "two"})
    define(app, "b", "two", {"done": "three", "result_file": False}, {"pattern": "*.csv"})
    ends = {"three/a.csv", "three/b.csv", "two/a.csv.result.json", "two/b.csv.result.json"}
    async with app.running():
        await eventually(lambda: all((work / path).exists() for path in ends))
    assert set(local_files(work)) == ends


def test_one_line_takes_files_and_keeps_a_second_process_out(tmp_path):
    put(tmp_path, "in/good.csv")
    line = ["watch", "in", "--stable-for=0.05", "--done=in/done", "--failed=failed", "-r"]
    command = ["--", "grep", "good", "{}"]
    with running(*line, *command, cwd=tmp_path) as watch:
        watch.says("watching")
        put(tmp_path, "in/bad.csv")
        until(lambda: list(tmp_path.glob("failed/*/failure.log")))
        assert "already taking" in filebell(*line, *command, cwd=tmp_path, status=1).stderr
        assert watch.end(signal.SIGTERM) == 0
    assert set(local_files(tmp_path / "in")) == {"done/good.csv", "done/good.csv.result.json"}


def test_after_sigkill_the_same_job_goes_on_even_without_a_state(tmp_path):
    put(tmp_path, "in/a.csv")
    line = ["watch", "in", "--once", "--stable-for=0", "--done=done", "--no-result-file", "--"]
    with running(*line, "sh", "-c", "echo $FILEBELL_JOB_ID; sleep 60", cwd=tmp_path) as watch:
        job = watch.line()
    done = filebell(*line, "sh", "-c", "echo $FILEBELL_JOB_ID", cwd=tmp_path)
    assert (done.stdout.strip(), local_files(tmp_path / "done")) == (job, {"a.csv": b"in/a.csv"})


@on_stores("s3")
def test_one_line_moves_from_a_bucket_to_another_and_to_disk(store, tmp_path):
    store.put("a.csv")
    store.client.create_bucket(Bucket=(other := f"{store.bucket}-done"))
    folders = [f"--done=s3://{other}/done", "--results=./out"]
    command = ["--", "sh", "-c", 'cp "$0" "$FILEBELL_OUTPUT"', "{}"]
    filebell("watch", *flags_for(store), "--once", *folders, *command, cwd=tmp_path)
    assert (store.contents(), local_files(tmp_path / "out")) == ({}, {"a.csv": b"data"})
    assert store.client.get_object(Bucket=other, Key="done/a.csv")["Body"].read() == b"data"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--done=done"], "--done needs a command"),
        (["--failed=failed", "--", "true"], "--failed needs --done"),
        (["--done=in", "--", "true"], "--done: files put in the source itself"),
    ],
)
def test_bad_flags_are_named(tmp_path, flags, message):
    assert message in filebell("watch", "in", *flags, cwd=tmp_path, status=2).stderr
