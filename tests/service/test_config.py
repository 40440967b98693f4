import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from filebell.model.errors import ConfigError
from filebell.service.config import load_config

SAMPLE = """
alert = "http://127.0.0.1:1/all"
[presets.partner]
interval = "1m"
stable_for = 5
[connections.acme]
url = "sftp://feeds@127.0.0.1:1"
known_hosts = "hosts"
[listeners.orders]
preset = "partner"
url = "acme:outbox"
stable_for = "${CONFIG_TEST_UNSET:-7}"
schedule = { cron = "0 4 * * *", run_for = "1h", start = 2026-01-01T00:00:00 }
[flows.load]
listener = "orders"
alert = "http://127.0.0.1:1/load"
steps = [{ run = ["echo", "{{ file.name }}", "$${HOME}"] }]
"""


@pytest.fixture
def load(tmp_path):
    (tmp_path / "hosts").touch()

    def load(text):
        (tmp_path / "f.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_config(tmp_path / "f.toml")

    return load


def problems(load, text):
    with pytest.raises(ConfigError) as raised:
        load(text)
    return str(raised.value)


def filebell(folder, *arguments):
    command = [Path(sys.executable).with_name("filebell"), *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_presets_connections_and_paths(load, tmp_path):
    config = load(SAMPLE)
    spec = config.listeners["orders"].spec
    assert (spec.rules.interval, spec.rules.stable_for) == (60, 7)
    assert spec.location.url == "sftp://feeds@127.0.0.1:1/~/outbox"
    assert spec.location.options == {"known_hosts": str(tmp_path / "hosts")}
    assert config.state == str(tmp_path / "filebell.db")
    assert config.addresses_for("load") == ("http://127.0.0.1:1/load", "http://127.0.0.1:1/all")


def test_only_what_changed_is_unequal(load):
    config = load(SAMPLE)
    assert load("\ufeff" + SAMPLE.replace("\n", "\r\n")) == config
    changed = load(SAMPLE.replace("echo", "true"))
    assert changed.listeners == config.listeners
    assert changed.flows != config.flows


def test_every_error_is_reported_once_by_key(load):
    text = """
    stat = "x"
    alert = "mailto:ops@example.com"
    [connections.bad]
    [listeners.a]
    url = "bad:in"
    patern = "*"
    interval = "${CONFIG_TEST_UNSET}"
    preset = "none"
    expect = { by = "noon" }
    [flows.f]
    listener = ["a", "b"]
    """
    found = dict(line.split(": ", 1) for line in problems(load, text).split("\n"))
    own = {f"listeners.a.{key}" for key in ("patern", "interval", "preset", "expect.by")}
    assert set(found) == {"stat", "alert", "connections.bad.url", "flows.f.listener", *own}
    assert found["listeners.a.patern"] == "unknown key; did you mean 'pattern'?"
    assert "CONFIG_TEST_UNSET is not set" in found["listeners.a.interval"]


def test_variables_and_secret_files(load, tmp_path, monkeypatch):
    monkeypatch.setenv("SWITCH", "no")
    (tmp_path / "token").write_bytes(b"${t0ps3cret}\r\n")
    config = load('[http]\ntoken="${file:token}"\nallow_commands="${SWITCH}"\nallow="$${A}"')
    assert (config.http.token, config.http.allow_commands) == ("${t0ps3cret}", False)
    assert config.http.allow == ("${A}",)
    assert "t0ps3cret" not in repr(config)


@pytest.mark.parametrize("value", ["zq", "hunter\\2x"])
def test_errors_do_not_show_what_a_variable_holds(load, monkeypatch, value):
    monkeypatch.setenv("HIDDEN", value)
    assert problems(load, 'keep_history = "${HIDDEN}"').startswith("keep_history: '${HIDDEN}' is")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a = ", "not valid TOML"),
        ("a = 1".encode("utf-16"), "save it as UTF-8"),
        ("#\n" * 2_100_000, "too large"),
        ("a = " + "[\n" * 5000 + "]\n" * 5000, "32 deep"),
        ("a" + ".a" * 40 + " = 1", "32 deep"),
        ("[[listeners]]", "write each as a table"),
        ('state = "${oops"', "literal"),
        ('[presets.a]\npreset="a"\n[listeners.x]\npreset="a"', "uses itself"),
        ('[listeners.x]\nurl="in"\noptions={timeout="soon"}', "listeners.x.options.timeout"),
    ],
    ids=range(9),
)
def test_bad_files(load, text, cause):
    assert cause in problems(load, text)


def test_the_example_in_the_docs_loads(load, monkeypatch):
    monkeypatch.setenv("ACME_PASSWORD", "n0t-a-real-one")
    page = (Path(__file__).parents[2] / "docs/config.md").read_text()
    assert list(load(re.search("```toml\n(.*?)```", page, re.S)[1]).flows) == ["load"]


def test_init_and_check(tmp_path):
    assert filebell(tmp_path, "init").returncode == 0
    assert filebell(tmp_path, "check").returncode == 0
    (tmp_path / "in").rmdir()
    checked = filebell(tmp_path, "check", "--json")
    assert (checked.returncode, json.loads(checked.stdout)["key"]) == (1, "listeners.inbox")
    assert filebell(tmp_path, "check", "--offline").returncode == 0
    (tmp_path / "filebell.toml").write_text("stat = 1")
    assert filebell(tmp_path, "init").returncode == 2
    checked = filebell(tmp_path, "check", "--json")
    assert (checked.returncode, json.loads(checked.stdout)["key"]) == (2, "stat")
