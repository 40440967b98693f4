"""Local disks and mounted shares."""

from filebell_connectors.local.connector import LocalConnector

__all__ = ["LocalConnector"]
