"""How senders, handlers and the final count name a file's content."""

import hashlib


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
