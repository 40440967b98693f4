"""Keeps secrets out of messages, also out of those that an SDK wrote."""

import re
from collections.abc import Mapping

MASK = "***"
# Masking a shorter value would garble ordinary words, and so give it away.
_SHORTEST = 4

_SECRET_KEY = re.compile(r"pass|secret|token|credential|connection_string|(^|_)key$|pkey", re.I)
_IN_TEXT = re.compile(
    r"(://[^/\s:@]*:)[^\s/]+(?=@)"
    r"|\b((?:AccountKey|SharedAccessSignature|password|sig|X-Amz-Signature|access_token)=)[^\s;&'\"]+",
    re.I,
)
_known: tuple[str, ...] = ()


def keep_secret(value: str) -> None:
    """From now on, `redact` masks this value."""
    global _known
    if len(value) >= _SHORTEST and value not in _known:
        _known = tuple(sorted((*_known, value), key=len, reverse=True))


def keep_secret_options(options: Mapping[str, object]) -> None:
    for key, value in options.items():
        if isinstance(value, Mapping):
            keep_secret_options(value)
        elif isinstance(value, str) and _is_secret(key, value):
            keep_secret(value)


def redact(text: str) -> str:
    for secret in _known:
        text = text.replace(secret, MASK)
    return _IN_TEXT.sub(lambda found: (found[1] or found[2]) + MASK, text)


def _is_secret(key: str, value: str) -> bool:
    # A host key is public, and gcsfs takes the name of a method or a file as its `token`.
    if key == "host_key" or (key == "token" and (value == "anon" or value.endswith(".json"))):
        return False
    return _SECRET_KEY.search(key) is not None
