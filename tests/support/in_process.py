"""The `filebell` command inside the test's process, which saves a second of imports each time."""

import logging
import signal
from contextlib import ExitStack
from unittest import mock

from filebell.cli.main import _status


def filebell_here(*arguments):
    """Gives the exit status; read the output with `capfd`. Signals and logging are restored."""
    own = logging.getLogger("filebell")
    with ExitStack() as stack:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            stack.callback(signal.signal, number, signal.getsignal(number))
        stack.callback(own.setLevel, own.level)
        stack.enter_context(mock.patch.multiple(own, handlers=[], propagate=True))
        stack.enter_context(mock.patch.object(logging.getLogger(), "handlers", []))
        stack.enter_context(mock.patch.object(logging, "raiseExceptions", True))
        return _status([str(argument) for argument in arguments])
