"""How long the command line takes to start."""

import compileall
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import filebell
import filebell_connectors
from benchmarks.harness import FILEBELL, Result, timed


def seconds(*command):
    return timed(lambda: subprocess.run(command, check=True, capture_output=True), runs=21)[0]


def measure(scale=1.0):
    for package in (filebell, filebell_connectors):  # As an install would.
        compileall.compile_dir(Path(package.__file__).parent, quiet=1)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "ready.flag").touch()
        time.sleep(2)  # The default stable_for.
        python = seconds(sys.executable, "-c", "pass")
        usage = seconds(FILEBELL, "--help")
        wait = seconds(FILEBELL, "wait", f"{folder}/ready.flag")
    return [
        Result("filebell --help", usage, "python -c pass", python, at_most=8),
        Result(
            "filebell wait, for a file that is there", wait, "python -c pass", python, at_most=30
        ),
    ]
