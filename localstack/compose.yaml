# Local stores for trying filebell, on loopback only. README.md has the commands that watch them.
name: filebell

services:
  localstack:
    image: localstack/localstack:4.14.0
    ports: ["127.0.0.1:4566:4566"]
    environment:
      SERVICES: s3,sqs
      SQS_ENDPOINT_STRATEGY: path
      DISABLE_EVENTS: "1"
    configs:
      - source: localstack-bucket
        target: /etc/localstack/init/ready.d/bucket.py

  minio:
    image: minio/minio:RELEASE.2025-01-20T14-49-07Z
    entrypoint: ["sh", "-c", "mkdir -p /data/inbox && exec minio server /data"]
    ports: ["127.0.0.1:9000:9000"]
    environment:
      MINIO_ROOT_USER: testkey
      MINIO_ROOT_PASSWORD: testsecret
      MINIO_UPDATE: "off"

  azurite:
    image: mcr.microsoft.com/azure-storage/azurite:3.35.0
    command: azurite-blob --blobHost 0.0.0.0 --inMemoryPersistence --skipApiVersionCheck --disableTelemetry
    ports: ["127.0.0.1:10000:10000"]
    environment:
      AZURITE_ACCOUNTS: testacct:dGVzdC1rZXk=

  gcs:
    image: fsouza/fake-gcs-server:1.52.2
    entrypoint:
      - sh
      - -c
      - mkdir -p /data/inbox && exec fake-gcs-server -data /data -scheme http -port 4443 -external-url http://127.0.0.1:4443
    ports: ["127.0.0.1:4443:4443"]

  sftp:
    image: atmoz/sftp:alpine
    command: feeds:test-password:::inbox
    ports: ["127.0.0.1:2222:22"]

configs:
  localstack-bucket:
    content: |
      import boto3

      boto3.client(
          "s3",
          endpoint_url="http://127.0.0.1:4566",
          aws_access_key_id="testkey",
          aws_secret_access_key="testsecret",
      ).create_bucket(Bucket="inbox")
