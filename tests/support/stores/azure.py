import secrets
from base64 import b64encode
from contextlib import contextmanager

from tests.support.stores._relayed import Relay, RelayedBucket


class AzureStore(RelayedBucket):
    """A folder in a container of its own. `client` is a ContainerClient that avoids the relay."""

    # Azure turns a backslash into a slash.
    impossible_characters = "\udcf1\\"
    missing_url = "az://no-such-container/in"

    def __init__(self, server, link, client):
        super().__init__(link)
        self.server, self.client = server, client
        self.url = f"az://{client.container_name}/in"
        self.options = server.through(link).options

    def put(self, path, data=b"data"):
        self.client.upload_blob(f"in/{path}", data, overwrite=True)

    def delete(self, path):
        self.client.delete_blob(f"in/{path}")

    def contents(self):
        blobs = self.client.list_blobs(name_starts_with="in/")
        return {blob.name[3:]: self.client.download_blob(blob.name).readall() for blob in blobs}

    def wrong_credentials(self):
        secret = b64encode(b"not-the-key").decode()
        text = self.options["connection_string"].replace(self.server.key, secret)
        return {"connection_string": text}, secret


@contextmanager
def open_store(request, tmp_path):
    server = request.getfixturevalue("azurite")
    with Relay(server.port) as link, server.client() as account:
        yield AzureStore(server, link, account.create_container(f"test-{secrets.token_hex(6)}"))
