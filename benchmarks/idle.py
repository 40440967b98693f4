"""What a service with many quiet local listeners costs."""

import subprocess
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.harness import FILEBELL, Result, peak_megabytes
from benchmarks.local import fill

FILES_EACH = 3
SECONDS = 20


def measure(scale=1.0):
    count = max(round(500 * scale), 1)
    with tempfile.TemporaryDirectory() as work:
        fill(work, count, FILES_EACH)
        tables = (f'[listeners.d{n:05}]\nurl = "d{n:05}"\n' for n in range(count))
        Path(work, "filebell.toml").write_text("".join(tables))
        with subprocess.Popen([FILEBELL, "run"], cwd=work, stderr=subprocess.PIPE) as service:
            try:
                started = (line for line in service.stderr if b": watching " in line)
                for _ in range(count):
                    next(started)
                time.sleep(3)
                process = psutil.Process(service.pid)
                process.cpu_percent()
                percent, megabytes = process.cpu_percent(SECONDS), peak_megabytes(service.pid)
            finally:
                service.terminate()
    work = f"{count} quiet local listeners of {FILES_EACH} files, scanning each second"
    return [
        Result(f"{work}, CPU", percent, "the limit", 5, "% of a core", at_most=1),
        Result(f"{work}, memory", megabytes, "the limit", 200, "MB", at_most=1),
    ]
