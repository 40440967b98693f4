"""A shop's daily delivery, and file sets as the commands show them."""

import hashlib
import json
import shutil
import signal
from pathlib import Path

from tests.support.commands import filebell, objects, running, until

EXAMPLE = Path(__file__).parents[2] / "examples" / "daily_delivery"


def test_only_a_whole_day_is_booked(tmp_path):
    folder = shutil.copytree(EXAMPLE, tmp_path / "shop")
    shutil.copytree(folder / "samples", folder / "in")
    filebell("run", "--once", cwd=folder)
    (report,) = (folder / "reports").rglob("*.json")
    assert report == folder / "reports/20260412/shop_17.json"
    assert json.loads(report.read_text())["unpaid"] == "0.25"
    assert "(missing payments)" in filebell("jobs", cwd=folder).stdout
    for path in ("HDR_23_20260412.csv", "PAY_23_20260412.csv"):
        why = filebell("why", "shops", path, cwd=folder).stdout
        assert "missing payments (PAY_{shop}_{day}.csv)" in " ".join(why.split())

    (folder / "in/PAY_23_20260412.csv").write_text("method,amount\ncard,30.00\n")
    (folder / "in/NOTES_23_20260412.txt").write_text("closed early")
    (job,) = objects(filebell("run", "--once", "--json", cwd=folder))
    assert job["steps"][0]["result"]["notes"] == ["closed early"]


def test_verified_sets_go_through_a_hot_folder(tmp_path):
    (tmp_path / "filebell.toml").write_text("""
        [listeners.in]
        url = "in"
        stable_for = 0
        ignore_case = true
        indicator = "{name}.md5"
        [flows.f]
        listener = "in"
        verify = "md5"
        steps = [{ run = ["cat", "{{ members.head[0].local }}", "{{ members.body[0].local }}"] }]
        hot_folder = { done = "done", failed = "failed", result_file = false }
        [flows.f.set]
        required = { head = "{id}.hdr", body = "{id}.dat" }
        timeout = "3s"
        on_timeout = "fail"
    """)
    (tmp_path / "in").mkdir()
    for name in ("good.hdr", "good.DAT", "bad.hdr", "bad.dat", "lone.hdr"):
        (tmp_path / "in" / name).write_text("corrupt" if name == "bad.dat" else name)
        (tmp_path / "in" / f"{name}.md5").write_text(hashlib.md5(name.encode()).hexdigest())
    with running("run", cwd=tmp_path) as service:
        until(lambda: len(list(tmp_path.glob("failed/*/failure.log"))) == 2)
        assert service.end(signal.SIGTERM) == 0
    jobs = {job["key"]["id"]: job for job in objects(filebell("jobs", "--json", cwd=tmp_path))}
    assert jobs["good"]["steps"][0]["result"]["stdout"] == "good.hdrgood.DAT"
    assert "checksum mismatch" in jobs["bad"]["error"]
    assert "missing body" in jobs["lone"]["error"]
    assert (tmp_path / "failed" / jobs["lone"]["id"] / "lone.hdr").exists()
    assert len(list((tmp_path / "done").glob("good.*"))) == 4
    assert list((tmp_path / "in").glob("[!.]*")) == []
