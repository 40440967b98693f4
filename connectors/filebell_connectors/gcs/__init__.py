"""Google Cloud Storage."""

from filebell_connectors.gcs.connector import GcsConnector

__all__ = ["GcsConnector"]
