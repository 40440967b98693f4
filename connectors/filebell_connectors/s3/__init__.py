"""Amazon S3, and the stores that speak its protocol."""

from filebell_connectors.s3.connector import S3Connector

__all__ = ["S3Connector"]
