import secrets
from contextlib import closing, contextmanager

from tests.support.stores._relayed import Relay, RelayedBucket


class S3Store(RelayedBucket):
    """A folder in a bucket of its own. `client` is a botocore client that avoids the relay."""

    def __init__(self, server, link, client):
        super().__init__(link)
        self.client = client
        self.bucket = f"test-{secrets.token_hex(6)}"
        self.url = f"s3://{self.bucket}/in"
        self.options = server.through(link).options
        client.create_bucket(Bucket=self.bucket)

    @property
    def missing_url(self):
        return "s3://no-such-bucket/in"

    def put(self, path, data=b"data"):
        self.client.put_object(Bucket=self.bucket, Key=f"in/{path}", Body=data)

    def delete(self, path):
        self.client.delete_object(Bucket=self.bucket, Key=f"in/{path}")

    def contents(self):
        pages = self.client.get_paginator("list_objects_v2").paginate(
            Bucket=self.bucket, Prefix="in/"
        )
        keys = [entry["Key"] for page in pages for entry in page.get("Contents", [])]
        return {
            key[3:]: self.client.get_object(Bucket=self.bucket, Key=key)["Body"].read()
            for key in keys
        }

    def wrong_credentials(self):
        return {**self.options, "secret": "not-the-secret"}, "not-the-secret"


@contextmanager
def open_bucket(server):
    with Relay(server.port) as link, closing(server.client()) as client:
        yield S3Store(server, link, client)


def open_store(request, tmp_path):
    return open_bucket(request.getfixturevalue("minio"))
