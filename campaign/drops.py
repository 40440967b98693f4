"""The ways to put files in a source. Each change is logged, with the times around it.

Senders are not behind the relays, and go on while filebell cannot see their folder.
"""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any, Literal, Protocol

from campaign.checker.evidence import Change
from campaign.contents import digest_of
from localservers.disk import unprivileged_account

Pauses = Iterator[float]
"""A sender's work in progress: it yields the seconds that it wants to wait."""

_A_YEAR = 365 * 86400


class Drop(Protocol):
    log: list[Change]

    def write(self, path: str, data: bytes, cuts: Sequence[int], pause: float) -> Pauses:
        """Under its own name, pausing after each of these sizes."""

    def publish(self, path: str, data: bytes) -> None:
        """All at once, and with an old time if the store allows that."""

    def rename(self, path: str, target: str, data: bytes) -> bool: ...

    def delete(self, path: str) -> None: ...

    def has(self, path: str) -> bool: ...


class _Logged:
    def __init__(self) -> None:
        self.log: list[Change] = []

    def _note(
        self,
        path: str,
        state: Literal["part", "whole", "gone"],
        data: bytes,
        began: float,
        displaces: bool,
    ) -> None:
        digest = digest_of(data) if state == "whole" else ""
        self.log.append(Change(path, state, len(data), digest, began, time.time(), displaces))


class Folder(_Logged):
    """Works through a descriptor, so the folder may be moved away or shut off meanwhile."""

    def __init__(self, folder: Path, *, is_served: bool) -> None:
        super().__init__()
        self._root = os.open(folder, os.O_RDONLY)
        self._both = {"src_dir_fd": self._root, "dst_dir_fd": self._root}
        account = unprivileged_account()
        self._owner = (account.pw_uid, account.pw_gid) if is_served else (-1, -1)

    def close(self) -> None:
        os.close(self._root)

    def write(self, path: str, data: bytes, cuts: Sequence[int], pause: float) -> Pauses:
        began = time.time()
        descriptor, displaces = self._open(path)
        self._note(path, "part", b"", began, displaces)
        with open(descriptor, "wb", buffering=0) as file:
            for size in cuts:
                began = time.time()
                file.write(data[file.tell() : size])
                self._note(path, "part", data[:size], began, False)
                yield pause
            began = time.time()
            file.write(data[file.tell() :])
            self._note(path, "whole", data, began, False)

    def publish(self, path: str, data: bytes) -> None:
        temporary = f"{path}.part"
        with open(self._open(temporary)[0], "wb", buffering=0) as file:
            file.write(data)
            os.utime(file.fileno(), (0, time.time() - _A_YEAR))
        began, displaces = time.time(), False
        try:
            os.link(temporary, path, src_dir_fd=self._root, dst_dir_fd=self._root)
            os.unlink(temporary, dir_fd=self._root)
        except FileExistsError:
            displaces = True
            os.replace(temporary, path, **self._both)
        self._note(path, "whole", data, began, displaces)

    def rename(self, path: str, target: str, data: bytes) -> bool:
        began = time.time()
        try:
            os.rename(path, target, **self._both)
        except FileNotFoundError:
            return False
        self._note(path, "gone", b"", began, True)
        self._note(target, "whole", data, began, False)
        return True

    def delete(self, path: str) -> None:
        began = time.time()
        with suppress(FileNotFoundError):
            os.unlink(path, dir_fd=self._root)
            self._note(path, "gone", b"", began, True)

    def has(self, path: str) -> bool:
        return os.access(path, os.F_OK, dir_fd=self._root)

    def _open(self, path: str) -> tuple[int, bool]:
        """An empty file, and whether one was there."""
        while True:
            with suppress(FileNotFoundError):
                return os.open(path, os.O_WRONLY | os.O_TRUNC, dir_fd=self._root), True
            try:
                new = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644, dir_fd=self._root)
            except FileExistsError:
                continue
            except FileNotFoundError:
                with suppress(FileExistsError):
                    os.mkdir(os.path.dirname(path), dir_fd=self._root)
                    os.chown(os.path.dirname(path), *self._owner, dir_fd=self._root)
            else:
                os.fchown(new, *self._owner)
                return new, False


class Prefix(_Logged):
    """`steady` is held while the server restarts, so that no request has an unknown outcome."""

    def __init__(
        self, client: Any, bucket: str, prefix: str, steady: AbstractContextManager[Any]
    ) -> None:
        super().__init__()
        self._client, self._bucket, self._prefix, self._steady = client, bucket, prefix, steady

    def write(self, path: str, data: bytes, cuts: Sequence[int], pause: float) -> Pauses:
        if not cuts:
            self.publish(path, data)
            return
        upload = {"UploadId": self._ask("create_multipart_upload", path)["UploadId"]}
        etag = self._ask("upload_part", path, PartNumber=1, Body=data, **upload)["ETag"]
        yield pause * len(cuts)
        parts = {"Parts": [{"PartNumber": 1, "ETag": etag}]}
        began, displaces = time.time(), self.has(path)
        self._ask("complete_multipart_upload", path, MultipartUpload=parts, **upload)
        self._note(path, "whole", data, began, displaces)

    def publish(self, path: str, data: bytes) -> None:
        began = time.time()
        if displaces := not self._ask("put_object", path, Body=data, IfNoneMatch="*"):
            self._ask("put_object", path, Body=data)
        self._note(path, "whole", data, began, displaces)

    def rename(self, path: str, target: str, data: bytes) -> bool:
        began, source = time.time(), {"Bucket": self._bucket, "Key": f"{self._prefix}/{path}"}
        if not self._ask("copy_object", target, CopySource=source):
            return False
        self._note(target, "whole", data, began, False)
        self.delete(path)
        return True

    def delete(self, path: str) -> None:
        began = time.time()
        if self.has(path):
            self._ask("delete_object", path)
            self._note(path, "gone", b"", began, True)

    def has(self, path: str) -> bool:
        return bool(self._ask("head_object", path))

    def _ask(self, request: str, path: str, **arguments: Any) -> Any:
        """None if the key is missing, or a precondition fails."""
        send = getattr(self._client, request)
        try:
            with self._steady:
                return send(Bucket=self._bucket, Key=f"{self._prefix}/{path}", **arguments)
        except self._client.exceptions.ClientError as error:
            if error.response["ResponseMetadata"]["HTTPStatusCode"] not in (404, 412):
                raise
            return None
