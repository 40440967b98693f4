"""filebell's logger. Whatever handler a program adds, it gets one line and no secret."""

import logging

from filebell.model.secrets import redact
from filebell.model.text import printable


def _make_safe(record: logging.LogRecord) -> bool:
    record.msg, record.args = printable(redact(record.getMessage())), None
    return True


log = logging.getLogger("filebell")
log.addFilter(_make_safe)
