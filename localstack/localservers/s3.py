"""What the S3 servers share."""

from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from localservers.environment import ACCESS_KEY, REGION, SECRET_KEY
from localservers.server import Server


class S3Server(Server):
    bucket = "inbox"
    ca_file: Path | None = None

    @property
    def endpoint_url(self) -> str:
        return f"{'https' if self.ca_file else 'http'}://{self.host}:{self.port}"

    @property
    def url(self) -> str:
        return f"s3://{self.bucket}"

    @property
    def options(self) -> dict[str, Any]:
        trust = {"ca_file": str(self.ca_file)} if self.ca_file else {}
        return {"endpoint_url": self.endpoint_url, "key": ACCESS_KEY, "secret": SECRET_KEY, **trust}

    def client(self, service: str = "s3") -> Any:
        """A new botocore client, for the caller to close."""
        from botocore.config import Config
        from botocore.session import Session

        return Session().create_client(
            service,
            region_name=REGION,
            endpoint_url=self.endpoint_url,
            aws_access_key_id=ACCESS_KEY,
            aws_secret_access_key=SECRET_KEY,
            verify=str(self.ca_file) if self.ca_file else None,
            config=Config(proxies={}),
        )

    def _populate(self) -> None:
        with closing(self.client()) as s3, suppress(s3.exceptions.BucketAlreadyOwnedByYou):
            s3.create_bucket(Bucket=self.bucket)


class S3AndSqsServer(S3Server):
    """Keeps its data in memory: a restart empties it."""

    def queue_events_of(self, bucket: str) -> str:
        """Send the bucket's events to a new queue, and return the queue's URL."""
        with closing(self.client("sqs")) as sqs, closing(self.client()) as s3:
            queue: str = sqs.create_queue(QueueName=f"{bucket}-events")["QueueUrl"]
            answer = sqs.get_queue_attributes(QueueUrl=queue, AttributeNames=["QueueArn"])
            rule = {
                "QueueArn": answer["Attributes"]["QueueArn"],
                "Events": ["s3:ObjectCreated:*", "s3:ObjectRemoved:*"],
            }
            s3.put_bucket_notification_configuration(
                Bucket=bucket, NotificationConfiguration={"QueueConfigurations": [rule]}
            )
        return queue
