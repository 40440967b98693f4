"""What S3, Azure Blob Storage and Google Cloud Storage have in common."""
