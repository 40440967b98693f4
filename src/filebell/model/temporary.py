"""The names that programs give files while they write them."""

import re

_MARKS = re.compile(
    r"^\.|^~\$|^thumbs\.db\Z|\.(?:part|filepart|partial|crdownload|tmp|_copying_)\Z", re.I
)
_UNDER_WAY = {".part", ".filepart", ".partial", ".crdownload", "._copying_"}


def name_marks(name: str) -> set[str]:
    """What makes a name temporary. Given a pattern, what that pattern spells out."""
    return {mark.lower() for mark in _MARKS.findall(name)}


def folder_marks(folder: str) -> set[str]:
    names = folder.split("/")
    return {"." if name[:1] == "." else name for name in names if _is_temporary_folder(name)}


def _is_temporary_folder(name: str) -> bool:
    return name.startswith(".") or name == "_temporary"


def is_upload_under_way(path: str) -> bool:
    """Dot files, `*.tmp` and the like may be left for good; these names never are."""
    folder, _, name = path.rpartition("/")
    return "_temporary" in folder_marks(folder) or bool(name_marks(name) & _UNDER_WAY)
