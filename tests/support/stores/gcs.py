import json
import secrets
from contextlib import contextmanager
from urllib.parse import quote

import httpx

from tests.support.stores._relayed import Relay, RelayedBucket


class GcsStore(RelayedBucket):
    """A folder in a bucket of its own, reached by the JSON API."""

    # GCS allows no line break in a name.
    impossible_characters = "\udcf1\n"
    missing_url = "gs://no-such-bucket/in"

    def __init__(self, link, client, bucket, options):
        super().__init__(link)
        self.client, self.options = client, options
        self.url = f"gs://{bucket}/in"
        self._objects = f"/storage/v1/b/{bucket}/o"

    def _object(self, path):
        return f"{self._objects}/{quote(f'in/{path}', safe='')}"

    def put(self, path, data=b"data"):
        kind, content_type = "media", "application/octet-stream"
        if not data:
            # The emulator fails on a request without a body.
            kind, content_type = "multipart", 'multipart/related; boundary="=="'
            data = (
                f"--==\nContent-Type: application/json\n\n{json.dumps({'name': f'in/{path}'})}\n"
                "--==\nContent-Type: text/plain\n\n\n--==--"
            )
        self.client.post(
            f"/upload{self._objects}",
            params={"uploadType": kind, "name": f"in/{path}"},
            headers={"Content-Type": content_type},
            content=data,
        ).raise_for_status()

    def delete(self, path):
        self.client.delete(self._object(path)).raise_for_status()

    def contents(self):
        items = self.client.get(self._objects, params={"prefix": "in/"}).json().get("items", [])
        paths = [item["name"][3:] for item in items]
        return {p: self.client.get(f"/download{self._object(p)}?alt=media").content for p in paths}


@contextmanager
def open_store(request, tmp_path):
    server, bucket = request.getfixturevalue("gcs_emulator"), f"test-{secrets.token_hex(6)}"
    with Relay(server.port) as link, httpx.Client(base_url=server.endpoint_url) as client:
        client.post("/storage/v1/b", json={"name": bucket}).raise_for_status()
        yield GcsStore(link, client, bucket, server.through(link).options)
