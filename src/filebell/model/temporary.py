"""The names that programs give files while they write them."""

import re

_MARKS = re.compile(
    r"^\.|^~\$|^thumbs\.db\Z|\.(?:part|filepart|partial|crdownload|tmp|_copying_)\Z", re.I
)


def name_marks(name: str) -> set[str]:
    """What makes a name temporary. Given a pattern, what that pattern spells out."""
    return {mark.lower() for mark in _MARKS.findall(name)}


def folder_marks(folder: str) -> set[str]:
    names = folder.split("/")
    return {"." if name[:1] == "." else name for name in names if _is_temporary_folder(name)}


def _is_temporary_folder(name: str) -> bool:
    return name.startswith(".") or name == "_temporary"
