from contextlib import contextmanager
from unittest import mock

from tests.support.fake_gcs import FakeGcs
from tests.support.fake_http import serving
from tests.support.stores._relayed import Relay, RelayedBucket


class FakeGcsStore(RelayedBucket):
    url = f"gs://{FakeGcs.bucket}/in"
    missing_url = "gs://no-such-bucket/in"

    def __init__(self, fake, link):
        super().__init__(link)
        self.fake = fake
        self.options = {"endpoint_url": f"http://{link.host}:{link.port}", "token": fake.token}

    def put(self, path, data=b"data"):
        self.fake.put(f"in/{path}", data)

    def delete(self, path):
        del self.fake.objects[f"in/{path}"]

    def contents(self):
        objects = self.fake.objects.copy()
        return {name[3:]: data for name, (_, data) in objects.items() if name.startswith("in/")}

    def denied(self, folder):
        return mock.patch.object(self.fake, "denied", f"in/{folder}/")

    def wrong_credentials(self):
        return {**self.options, "token": "wrong-token"}, "wrong-token"


@contextmanager
def open_store(request, tmp_path):
    with serving(fake := FakeGcs()) as port, Relay(port) as link:
        yield FakeGcsStore(fake, link)
