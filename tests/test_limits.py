"""Past a stated limit the refusal names it, within a cap on memory and on processor time."""

import json
import os
import resource
import subprocess

import pytest

from tests.docs.pages import DOCS
from tests.support.commands import FILEBELL, PATIENCE, objects

MEMORY = 512 * 1024 * 1024
SECONDS = 15
LISTENER = '[listeners.a]\nurl = "in"\nexisting = true\nstable_for = 0\n'
STATED = (DOCS / "limits.md").read_text()


def cap():
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
    resource.setrlimit(resource.RLIMIT_CPU, (SECONDS, SECONDS))


def capped(folder, config, *arguments, status):
    (folder / "in").mkdir(exist_ok=True)
    (folder / "filebell.toml").write_text(config)
    done = subprocess.run(
        [FILEBELL, *arguments],
        cwd=folder,
        env=os.environ | {"LONG": "x" * 100_000},
        preexec_fn=cap,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        check=False,
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == status, done.stderr
    return done


def flow(name, *steps):
    return f'[flows.{name}]\nlistener = "a"\nsteps = [\n' + ",\n".join(steps) + "]\n"


def echo(template):
    return f'{{ run = ["echo", {json.dumps(template)}] }}'


def doubling_presets():
    tables = (f'[presets.p{n}]\npreset = ["p{n + 1}", "p{n + 1}"]\n' for n in range(35))
    return "".join(tables) + '[presets.p35]\ninterval = 1\n[listeners.a]\npreset = "p0"\n'


FILES = {
    "size": (lambda: "# a\n" * 2_000_000, "4,194,304"),
    "line": (lambda: f'state = "{"a" * 20_000}"', "16,384"),
    "lists": (lambda: "a = " + "[\n" * 100_000, "32"),
    "dotted key": (lambda: ("a." * 8000 + "a = 1\n") * 200, "32"),
    "presets": (doubling_presets, "8,388,608"),
    "variables": (lambda: "alert = [\n" + '"${LONG}",\n' * 100_000 + "]", "16,777,216"),
    "problems": (lambda: "".join(f"k{n} = 1\n" for n in range(200_000)), "1,000"),
}


@pytest.mark.parametrize(("make", "limit"), FILES.values(), ids=FILES)
def test_a_config_file(tmp_path, make, limit):
    assert limit in capped(tmp_path, make(), "check", "--offline", status=2).stderr
    assert limit in STATED


RULES = {
    "long": (f'pattern = "{"a" * 5000}"', "4,096"),
    "many": ("pattern = [\n" + '"a",\n' * 5000 + "]", "1,000"),
    "alternatives": (f'pattern = "{"{a,b}" * 11}"', "1,024"),
    "spelled_out": (f'pattern = "{"{a,b}" * 9 + "c" * 3000}"', "100,000"),
    "repeats": ('regex = "((a{1000}){1000}){1000}"', "250,000"),
    "long_regex": (f'regex = "{"a" * 5000}"', "4,096"),
    "partitions": ('partitions = { format = "%Y/%m/%d/%H", back = "3000d" }', "10,000"),
}


def test_patterns_steps_and_template_text(tmp_path):
    config = "".join(f'[listeners.{n}]\nurl = "in"\n{rule}\n' for n, (rule, _) in RULES.items())
    config += LISTENER + flow("steps", *[echo("a")] * 1001) + flow("text", echo("${LONG}"))
    findings = objects(capped(tmp_path, config, "check", "--offline", "--json", status=2))
    errors = {finding["key"].split(".")[1]: finding["error"] for finding in findings}
    limits = {name: limit for name, (_, limit) in RULES.items()}
    for name, limit in (limits | {"steps": "1,000", "text": "65,536"}).items():
        assert limit in errors[name], name
        assert limit in STATED


# The file has one byte, so that nothing is known before its job runs.
TEMPLATES = {
    "{{ file.name * 10**10 }}": "4,194,304",
    "{{ file.name.center(10**10) }}": "4,194,304",
    "{{ '%9999999999s' % file.name }}": "4,194,304",
    "{{ (file.name * 10**5) | replace('a', 'a' * 10**5) }}": "4,194,304",
    "{{ (file.size + 1) ** (10**10) }}": "1,000",
    "{% set n = namespace(x=file.name) %}"
    "{% for _ in range(99) %}{% set n.x = n.x ~ n.x %}{% endfor %}": "4,194,304",
    "{% set n = namespace(x=[file.name]) %}"
    "{% for _ in range(99) %}{% set n.x = [n.x, n.x] %}{% endfor %}{{ n.x }}": "limit is",
    "{% for _ in range(99999) %}{% for _ in range(99999 * file.size) %}"
    "{% endfor %}{% endfor %}": "2s",
}


def test_templates_that_grow_or_run_on_fail_only_their_jobs(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a").write_text("a")
    flows = [flow(f"f{n}", echo(text)) for n, text in enumerate([*TEMPLATES, "{{ file.name }}"])]
    done = capped(tmp_path, LISTENER + "".join(flows), "run", "--once", "--json", status=1)
    jobs = {job["flow"]: job for job in objects(done)}
    for number, limit in enumerate(TEMPLATES.values()):
        assert limit in jobs.pop(f"f{number}")["error"]
    assert [job["status"] for job in jobs.values()] == ["succeeded"]


def test_what_a_step_prints_or_returns(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a").write_text("a")
    (tmp_path / "handlers.py").write_text("def big(job): return 'a' * 2_000_000")
    config = flow("loud", f'{{ run = ["head", "-c", "{2 * MEMORY}", "/dev/zero"] }}')
    config += flow("big", '{ call = "handlers:big" }')
    done = capped(tmp_path, LISTENER + config, "run", "--once", "--json", status=0)
    jobs = {job["flow"]: job for job in objects(done)}
    assert 64 * 1024 <= len(jobs["loud"]["steps"][0]["result"]["stdout"]) < 65 * 1024
    assert "1,048,576" in jobs["big"]["steps"][0]["result"]


def test_a_slow_regex_and_a_deep_folder_hold_up_no_other_file(tmp_path):
    (deep := tmp_path / "in").mkdir()
    for _ in range(201):
        (deep := deep / "d").mkdir()
    for path in (deep / "ac", deep.parent / "aac", tmp_path / "in" / ("a" * 200 + "cx")):
        path.touch()
    done = capped(tmp_path, "", "ls", "in", "-r", "--regex", "(a|aa)+b?c", "--json", status=0)
    assert [file["name"] for file in objects(done)] == ["aac"]
    assert "more than 200 folders deep" in done.stderr
    assert "the limit is 1s" in done.stderr
