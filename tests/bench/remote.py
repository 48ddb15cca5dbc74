"""Times jobs on MinIO, behind a relay that delays each request. As a script, it is the rival."""

import contextlib
import json
import os
import sys
import time
from collections.abc import Iterator
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any
from unittest import mock

import boto3
import scripts
import torch
from measure import measure, take_turns
from report import Outcome
from safetensors.torch import load, load_file, save, save_file

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parent / "e2e"))
import servers  # noqa: E402

DELAY_SECONDS = 0.03
BUCKET = "models"


@contextlib.contextmanager
def slow_bucket(folder: Path) -> Iterator[tuple[Any, Any]]:
    """Gives the relay, which the environment then leads to, and a client that goes around it."""
    with (
        servers.minio(folder / "minio") as port,
        servers.Server(partial(servers.forward, port)) as relay,
    ):
        relay.fault = lambda _: time.sleep(DELAY_SECONDS)
        environment = servers.isolated(folder, relay.url, relay.url)
        with mock.patch.dict(os.environ, environment, clear=True):
            client = boto3.client("s3", endpoint_url=f"http://127.0.0.1:{port}")
            client.create_bucket(Bucket=BUCKET)
            yield relay, client


def dry_run(migrate: Path, folder: Path, turns: int) -> Outcome:
    shards = {f"w{i}": f"model-{i + 1:05}-of-00200.safetensors" for i in range(200)}
    with slow_bucket(folder) as (_, client):
        put = partial(client.put_object, Bucket=BUCKET)
        for name, shard in shards.items():
            put(Key=f"old/{shard}", Body=save({name: torch.ones(512, 512)}))
        put(Key="old/model.safetensors.index.json", Body=json.dumps({"weight_map": shards}))
        command = [migrate, "half", f"s3://{BUCKET}/old", "--dry-run"]
        times = [measure(command).seconds for _ in range(turns)]
    return Outcome({"ours": times, "against": [100 * DELAY_SECONDS]})


def transpose(migrate: Path, folder: Path, turns: int, model: Path) -> Outcome:
    with slow_bucket(folder) as (relay, client):
        client.upload_file(model, BUCKET, model.name)
        numbers, shares = count(), []

        def ours() -> float:
            relay.log.clear()
            source, output = f"s3://{BUCKET}/{model.name}", f"ours-{next(numbers)}.safetensors"
            recipe = HERE / "recipes/transpose.yaml"
            seconds = measure([migrate, recipe, source, "-o", f"s3://{BUCKET}/{output}"]).seconds
            shares.append(relay.sent_bytes() / model.stat().st_size)
            return seconds

        def script() -> float:
            return measure([sys.executable, __file__, model.name, folder]).seconds

        seconds = take_turns({"ours": ours, "against": script}, turns, budget_seconds=60)
        got, wanted = (
            load(client.get_object(Bucket=BUCKET, Key=key)["Body"].read())
            for key in ["ours-0.safetensors", "theirs.safetensors"]
        )
        torch.testing.assert_close(got, wanted, rtol=0, atol=0)
    return Outcome(seconds, f"it fetched {max(shares):.1%} of the source's bytes")


def download_and_upload(key: str, folder: Path) -> None:
    client = boto3.client("s3")
    client.download_file(BUCKET, key, folder / "old")
    save_file(scripts.transpose(load_file(folder / "old")), folder / "new")
    client.upload_file(folder / "new", BUCKET, "theirs.safetensors")


if __name__ == "__main__":
    download_and_upload(sys.argv[1], Path(sys.argv[2]))
