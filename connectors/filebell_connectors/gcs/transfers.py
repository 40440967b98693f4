"""Resumable uploads, and rewrites that take as many requests as the store wants."""

import json
from typing import Any

from filebell.model.errors import Missing, Unavailable
from filebell.model.files import Stamp
from filebell_connectors.gcs.bucket import UPLOAD_GOES_ON, Bucket
from filebell_connectors.gcs.listings import parse_stamp, stamp_of, understood
from filebell_connectors.objects.http import Reply

_LONGEST_REWRITE_STEP = 60
_OCTETS = "application/octet-stream"
_EMPTY_FILE = (
    "--==\r\nContent-Type: application/json\r\n\r\n{metadata}\r\n"
    f"--==\r\nContent-Type: {_OCTETS}\r\n\r\n\r\n--==--"
)


def _create_only(overwrite: bool) -> dict[str, Any]:
    return {} if overwrite else {"ifGenerationMatch": 0}


class ResumableUpload:
    def __init__(self, bucket: Bucket, key: str, *, overwrite: bool) -> None:
        self._bucket, self._key = bucket, key
        self._condition = _create_only(overwrite)
        self._session = ""
        self._stored = 0

    async def add(self, part: bytes) -> None:
        if not self._session:
            metadata = json.dumps({"name": self._key, "contentType": _OCTETS}).encode()
            reply = await self._start("resumable", "application/json", metadata)
            self._session = reply.headers["Location"]
        await self._send(part, is_last=False)

    async def finish(self, last_part: bytes) -> Stamp:
        if self._session:
            return parse_stamp((await self._send(last_part, is_last=True)).body)
        if last_part:
            return parse_stamp((await self._start("media", _OCTETS, last_part)).body)
        # Emulators fail on a request without a body.
        form = _EMPTY_FILE.format(metadata=json.dumps({"name": self._key})).encode()
        reply = await self._start("multipart", 'multipart/related; boundary="=="', form)
        return parse_stamp(reply.body)

    async def abort(self) -> None:
        if self._session:
            await self._bucket.call("write", self._key, "DELETE", self._session)

    async def _start(self, kind: str, content_type: str, body: bytes) -> Reply:
        query = {"uploadType": kind, "name": self._key, **self._condition}
        url, headers = self._bucket.upload_url, {"Content-Type": content_type}
        return await self._bucket.call(
            "write", self._key, "POST", url, query, headers=headers, body=body
        )

    async def _send(self, part: bytes, *, is_last: bool) -> Reply:
        """The store may keep less than it was sent, and says how much."""
        start, end = self._stored, self._stored + len(part)
        while True:
            span = f"bytes {self._stored}-{end - 1}/{end if is_last else '*'}"
            headers = {"Content-Range": span, "Content-Type": _OCTETS}
            reply = await self._put(headers, part[self._stored - start :])
            if is_last and reply.status != UPLOAD_GOES_ON:
                return reply
            stored = int(reply.headers.get("Range", "").rpartition("-")[2] or -1) + 1
            if not self._stored < stored <= end - is_last:
                raise Unavailable(f"the upload of gs://{self._bucket.name}/{self._key} is stuck")
            self._stored = stored
            if stored == end:
                return reply

    async def _put(self, headers: dict[str, str], body: bytes) -> Reply:
        try:
            return await self._bucket.call(
                "write", self._key, "PUT", self._session, headers=headers, body=body
            )
        except Missing:
            raise Unavailable(
                f"the upload of gs://{self._bucket.name}/{self._key} has expired; try again"
            ) from None


async def copy(bucket: Bucket, key: str, target: str, stamp: Stamp, *, overwrite: bool) -> Stamp:
    url = f"{bucket.url(key)}/rewriteTo{bucket.resource(target)}"
    query = {"ifSourceGenerationMatch": stamp.version, **_create_only(overwrite)}
    while True:
        reply = await bucket.call(
            "write", target, "POST", url, query, extra_time=_LONGEST_REWRITE_STEP
        )
        with understood():
            progress = json.loads(reply.body)
            if progress["done"]:
                return stamp_of(progress["resource"])
            query["rewriteToken"] = progress["rewriteToken"]
