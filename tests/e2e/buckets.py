"""A new bucket on MinIO, filled and read by boto3."""

import uuid

import boto3


class Bucket:
    def __init__(self, port, relay):
        self.client = boto3.Session().client("s3", endpoint_url=f"http://127.0.0.1:{port}")
        self.name, self.relay = uuid.uuid4().hex, relay
        self.url = f"s3://{self.name}"
        self.client.create_bucket(Bucket=self.name)

    def put(self, key, path):
        self.client.put_object(Bucket=self.name, Key=key, Body=path.read_bytes())
        return f"{self.url}/{key}"

    def names(self, prefix=""):
        listing = self.client.list_objects_v2(Bucket=self.name, Prefix=prefix)
        return [row["Key"] for row in listing.get("Contents", [])]

    def uploads(self):
        """MinIO lists those of every bucket, unless it is asked for one key."""

        def listed(key):
            return self.client.list_multipart_uploads(Bucket=self.name, Prefix=key).get(
                "Uploads", []
            )

        return [row for key in sorted({row["Key"] for row in listed("")}) for row in listed(key)]

    def contents(self):
        assert self.uploads() == []
        return {
            key: self.client.get_object(Bucket=self.name, Key=key)["Body"].read()
            for key in self.names()
        }
