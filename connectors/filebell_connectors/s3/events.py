"""Which keys a queue message is about. It is only a hint, so what makes no sense is ignored."""

import json
from collections.abc import Iterator
from urllib.parse import unquote_plus


def changed_keys(body: str) -> Iterator[tuple[str, str]]:
    """Buckets and keys, from S3's own events or EventBridge's, bare or wrapped by SNS."""
    try:
        message = json.loads(body)
    except (ValueError, RecursionError):
        return
    match message:
        case {"Records": list(records)}:
            for record in records:
                match record:
                    case {"s3": {"bucket": {"name": str(bucket)}, "object": {"key": str(key)}}}:
                        yield bucket, unquote_plus(key)
        case {"detail": {"bucket": {"name": str(bucket)}, "object": {"key": str(key)}}}:
            # Senders differ in whether they encode these keys, and a needless look is harmless.
            yield from {(bucket, key), (bucket, unquote_plus(key))}
        case {"Message": str(wrapped)}:
            yield from changed_keys(wrapped)
