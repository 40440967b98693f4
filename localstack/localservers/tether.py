"""Run a command, and end it with all its descendants when standard input closes.

    tether.py STOP_SIGNAL USER COMMAND...

The parent holds the other end of that pipe, so a server ends even if the parent is killed.
"""

import ctypes
import os
import pwd
import select
import signal
import subprocess
import sys
from contextlib import suppress

import psutil

_PR_SET_CHILD_SUBREAPER = 36
_GRACE_SECONDS = 5


def _launch(user: str, command: list[str]) -> subprocess.Popen[bytes]:
    if not user:
        return subprocess.Popen(command, stdin=subprocess.DEVNULL)
    account = pwd.getpwnam(user)
    return subprocess.Popen(
        command, stdin=subprocess.DEVNULL, user=user, group=account.pw_gid, extra_groups=[]
    )


def _kill_descendants() -> None:
    while descendants := psutil.Process().children(recursive=True):
        for process in descendants:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        with suppress(ChildProcessError):
            os.wait()


def main(stop_signal: str, user: str, *command: str) -> None:
    if sys.platform == "linux":
        # Orphans, such as sshd's sessions, become our children and so can still be found.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    server = _launch(user, list(command))
    try:
        while server.poll() is None and not select.select([sys.stdin], [], [], 0.2)[0]:
            pass
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        if stop_signal != "SIGKILL":
            server.send_signal(signal.Signals[stop_signal])
            with suppress(subprocess.TimeoutExpired):
                server.wait(_GRACE_SECONDS)
        _kill_descendants()


if __name__ == "__main__":
    main(*sys.argv[1:])
