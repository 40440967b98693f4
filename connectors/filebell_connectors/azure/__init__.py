"""Azure Blob Storage, and Data Lake Gen2 through its Blob interface."""

from filebell_connectors.azure.connector import AzureConnector

__all__ = ["AzureConnector"]
