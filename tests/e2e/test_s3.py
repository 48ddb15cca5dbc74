"""s3://, on MinIO behind a relay that can fail, and judged by boto3."""

import json
import os
import signal
import subprocess
import threading
from functools import partial
from unittest import mock

import pytest
import torch
from buckets import Bucket
from ranks import Job
from servers import KEYS, Server, forward, isolated, minio
from workbench import MIGRATE, assert_bits, codes


@pytest.fixture(scope="module")
def port(tmp_path_factory):
    with minio(tmp_path_factory.mktemp("minio")) as number:
        yield number


@pytest.fixture
def bucket(bench, port):
    with Server(partial(forward, port)) as relay:
        environment = isolated(bench / "home", relay.url, relay.url)
        with mock.patch.dict(os.environ, environment, clear=True):
            yield Bucket(port, relay)


def model():
    tensors = {
        f"w{i}": torch.randn(rows, 1000) for i, rows in enumerate([2500, 3, 0, 1300, 1, 900])
    }
    return tensors | {"tied": tensors["w3"], "odd": torch.ones(3, 1, dtype=torch.int8)}


SHARDS = "rules: [{transpose: true}]\noutput: {format: huggingface, shard-size: 6MB}"
DENIED = 403, {}, b"<Error><Code>AccessDenied</Code></Error>"


@pytest.mark.parametrize(
    ("output", "settings"),
    [
        ("new.pt", "{}"),
        ("a+b é%/new.safetensors", "{}"),
        ("new.npz", "{}"),
        ("new.gguf", "{shard-size: 6MB}"),
        ("new", "{format: huggingface, shard-size: 1KB, files: {empty.txt: empty}}"),
        ("new", "{format: dcp, shard-size: 6MB}"),
        ("new/model.ckpt", "{format: tensorflow}"),
    ],
)
def test_an_output_has_the_bytes_of_a_local_one(bench, bucket, output, settings):
    many = {f"small{i}": torch.randn(20, 20) for i in range(20)}
    source = bench / bench.save(model() | many)
    bench.write("empty", "")
    recipe = bench.recipe(f"rules: [{{transpose: true}}]\noutput: {settings}")
    bench.run(recipe, bucket.put("old &=.pt", source), "-o", f"{bucket.url}/out/{output}")
    bench.run(recipe, source, "-o", f"out/{output}")
    local = {k: v for k, v in bench.contents().items() if k.startswith("out/") and v is not None}
    assert bucket.contents() == local | {"old &=.pt": source.read_bytes()}
    first = min(local) if output.endswith(".gguf") else f"out/{output}"
    bench.run("diff", f"{bucket.url}/{first}", first)


def test_an_output_that_exists(bench, bucket):
    job = bench.recipe("rules: []"), bench.save({"w": torch.ones(2)})
    old = bucket.put("net/new.pt", bench / job[0])
    assert "--force" in bench.run(*job, "-o", old, status=2).stderr
    folder = "-o", f"{bucket.url}/net", "--format=dcp", "--force"
    assert "in one step" in bench.run(*job, *folder, status=2).stderr
    bench.run(*job, "-o", old, "--force")
    bench.run("half", old, "-o", old, "--force")
    (bench / "new.pt").write_bytes(bucket.contents()["net/new.pt"])
    assert_bits(bench.load(), {"w": torch.ones(2).half()})
    assert "not as a Path" in bench.run(*job, "-o", "s3:/bucket/new.pt", status=2).stderr


def test_upgrade_says_what_it_cannot_keep(bench, bucket):
    bench.run("describe", bench.save({"w": torch.ones(2)}), "-o", "migrations/versions/0.yaml")
    bench.recipe("source: {like: versions/0.yaml}\nrules: [{rename: v}]", "migrations/1-name.yaml")
    file = bucket.put("net/pytorch_model.bin", bench / "old.pt")
    assert "-o NEW" in bench.run("upgrade", f"{bucket.url}/net", "-n", status=1).stderr
    assert "tags" in bench.run("upgrade", file, status=1).stderr
    bench.run("upgrade", file, "--force")
    bench.run("status", file)


def completes(request):
    return request.method == "POST" and "uploadId" in request.url


def test_faults_that_pass_and_the_index_goes_last(bench, bucket):
    seen = set()

    def fail_once(request):
        if (request.method, request.url) in seen:
            return None
        seen.add((request.method, request.url))
        if completes(request):
            return 200, {}, b"<Error><Code>InternalError</Code></Error>"
        return (0, {}, b"") if request.method == "PUT" else (503, {}, b"")

    job = bench.recipe(SHARDS), bench.save(model())
    bucket.relay.fault = fail_once
    bench.run(*job, "-o", f"{bucket.url}/new")
    assert "index.json" in [request.url for request in bucket.relay.log if completes(request)][-1]
    bench.run(*job, "-o", "new")
    bench.run("diff", "new", f"{bucket.url}/new")


def test_a_failure_while_publishing_leaves_nothing(bench, bucket):
    bucket.relay.fault = lambda r: DENIED if completes(r) and "index" in r.url else None
    done = bench.run(bench.recipe(SHARDS), bench.save(model()), "-o", f"{bucket.url}/new", status=2)
    assert "may not be written (AccessDenied)" in done.stderr
    assert bucket.contents() == {}


def test_a_finding_leaves_nothing(bench, bucket):
    source = bench.save(model() | {"last": torch.tensor([1e9])})
    assert list(codes(bench.json("half", source, "-o", f"{bucket.url}/new.pt", status=1))) == [
        "overflow"
    ]
    assert bucket.contents() == {}


def test_ctrl_c_leaves_no_upload_even_if_the_server_hangs(bench, bucket):
    is_uploading, is_over = threading.Event(), threading.Event()

    def hang(request):
        if request.method != "PUT":
            return None
        is_uploading.set()
        is_over.wait(60)
        return 0, {}, b""

    bucket.relay.fault = hang
    command = [MIGRATE, bench.recipe(SHARDS), bench.save(model()), "-o", f"{bucket.url}/new"]
    with subprocess.Popen(command, cwd=bench.folder, stdout=subprocess.DEVNULL) as run:
        assert is_uploading.wait(60)
        run.send_signal(signal.SIGINT)
        assert run.wait(20) == -signal.SIGINT
    is_over.set()
    assert bucket.contents() == {}


def test_an_object_that_changes_during_the_run(bench, bucket):
    source = bucket.put("old.pt", bench / bench.save(model()))
    other = bench / bench.save(model(), "other.pt")
    bucket.relay.fault = lambda _: (
        len(bucket.relay.log) == 6 and bucket.put("old.pt", other) and None
    )
    assert "changed while" in bench.run("half", source, "-o", "new.pt", status=2).stderr


def test_a_listing_of_several_pages(bench, bucket, port):
    def in_pages(request):
        if "list-type" not in request.url:
            return None
        status, headers, body = (
            forward(port, request) if "continuation" not in request.url else (200, {}, pages.pop())
        )
        if b"<Contents>" in body and "continuation" not in request.url:
            pages.append(body)
            return (
                200,
                {},
                b"<ListBucketResult><NextContinuationToken>a+b</NextContinuationToken></ListBucketResult>",
            )
        return status, headers, body

    pages = []
    source = bucket.put("old.pt", bench / bench.save({"w": torch.ones(2)}))
    bucket.relay.fault = in_pages
    bench.run("describe", source)
    assert "continuation-token=a%2Bb" in bucket.relay.log[1].url


def test_credentials(bench, bucket):
    source = bucket.put("old.pt", bench / bench.save({"w": torch.ones(2)}))
    key, secret = KEYS.values()

    def describe(status, place=source):
        return bench.run("describe", place, status=status).stderr

    assert "does not exist" in describe(2, source[:-1])
    assert "no bucket" in describe(2, "s3://absent/old.pt")
    os.environ["AWS_SECRET_ACCESS_KEY"] = "another secret"
    assert "SignatureDoesNotMatch" in describe(2)
    for name in KEYS:
        del os.environ[name]
    # This stands in for the AWS command line, so that the user's own is never run.
    exported = json.dumps({"AccessKeyId": key, "SecretAccessKey": secret})
    bench.write("bin/aws", f"#!/bin/sh\n[ \"$AWS_PROFILE\" = role ] && echo '{exported}'\n")
    (bench / "bin/aws").chmod(0o755)
    os.environ["PATH"] = f"{bench / 'bin'}:{os.environ['PATH']}"
    assert "may not be read" in describe(2)

    lines = [
        "[other]",
        "aws_access_key_id = x",
        "[work]",
        f"aws_access_key_id={key}",
        f"aws_secret_access_key = {secret}",
    ]
    bench.write("home/.aws/credentials", "\r\n".join(lines))
    for profile, status in {"work": 0, "role": 0, "none": 2}.items():
        os.environ["AWS_PROFILE"] = profile
        describe(status)

    del os.environ["AWS_PROFILE"]
    public = {
        "Effect": "Allow",
        "Principal": "*",
        "Action": "s3:GetObject",
        "Resource": f"arn:aws:s3:::{bucket.name}/*",
    }
    policy = json.dumps({"Version": "2012-10-17", "Statement": [public]})
    bucket.client.put_bucket_policy(Bucket=bucket.name, Policy=policy)
    describe(0)


def test_a_bucket_in_another_region_is_followed(bench, bucket):
    source = bucket.put("old.pt", bench / bench.save({"w": torch.ones(2)}))
    os.environ["AWS_REGION"] = "eu-west-1"
    moved = 301, {"x-amz-bucket-region": "us-east-1"}, b""
    bucket.relay.fault = lambda r: moved if "eu-west-1" in r.headers["Authorization"] else None
    bench.run("describe", source)


@pytest.mark.parametrize("status", [0, 1])
def test_ranks_upload_their_own_shards(bench, bucket, status):
    tensors = model() | {"last": torch.tensor([[1e9 if status else 1.0]])}
    source = bucket.put("old.pt", bench / bench.save(tensors))
    recipe = bench / bench.recipe(
        "rules: [{cast: float16}]\noutput: {format: dcp, shard-size: 3MB}"
    )
    Job(bench, 2).run(recipe, source, "-o", f"{bucket.url}/new", status=status)
    bench.run(recipe, "old.pt", "-o", "new", status=status)
    local = {k: v for k, v in bench.contents().items() if k.startswith(("new/", "old.pt"))}
    assert bucket.contents() == local


@pytest.fixture
def job(bench, bucket):
    """The arguments of a run that writes four shards."""
    bench.save({f"w{i}": torch.randn(60, 60) for i in range(4)})
    bench.recipe("rules: [{transpose: true}]\noutput: {format: huggingface, shard-size: 20KB}")
    return "migrate.yaml", "old.pt", "-o", f"{bucket.url}/new"


def change_the_recipe(bench):
    """To one with the same shards and sizes, and other values."""
    recipe = bench / "migrate.yaml"
    recipe.write_text(recipe.read_text().replace("transpose: true", "compute: '-x'"))


def assert_as_one_process(bench, bucket):
    bench.run("migrate.yaml", "old.pt", "-o", "new")
    assert bucket.contents() == {k: v for k, v in bench.contents().items() if k.startswith("new/")}


class Delay:
    """Holds up the first request that `is_late`, and all after it, until `is_over` is set."""

    def __init__(self, is_late):
        self.is_late, self.is_holding, self.is_over = is_late, threading.Event(), threading.Event()

    def __call__(self, request):
        if self.is_holding.is_set() or self.is_late(request):
            self.is_holding.set()
            self.is_over.wait(120)


@pytest.mark.parametrize("change", ["nothing", "recipe", "source", "upload", "note", "one process"])
def test_an_upload_is_kept_only_while_it_is_still_right(bench, bucket, job, change):
    bucket.relay.fault = lambda r: DENIED if "00003-of" in r.url else None
    Job(bench, 1).run(*job, status=2)
    bucket.relay.fault = lambda _: None
    notes, uploads = bucket.names(), bucket.uploads()
    assert len(notes) == len(uploads) == 2 and all(".regraft-ranks/" in key for key in notes)
    if change == "recipe":
        change_the_recipe(bench)
    elif change == "source":
        bench.save({name: -tensor for name, tensor in bench.load("old.pt").items()})
    elif change == "upload":
        lost = {name: uploads[0][name] for name in ("Key", "UploadId")}
        bucket.client.abort_multipart_upload(Bucket=bucket.name, **lost)
    elif change == "note":
        bucket.put(notes[0], bench / bench.write("damaged", '{"id": 1}'))
    printed = (bench if change == "one process" else Job(bench, 2)).run(*job).stdout
    kept = {"nothing": "Kept 2 shards", "upload": "Kept 1 shard", "note": "Kept 1 shard"}
    assert kept[change] in printed if change in kept else "Kept" not in printed
    assert_as_one_process(bench, bucket)


@pytest.fixture
def slow_relay(port):
    """A second way to the bucket, for a job that falls behind."""
    with Server(partial(forward, port)) as relay:
        yield relay


def test_a_late_shard_of_another_recipe_is_not_published(bench, bucket, job, slow_relay):
    slow_relay.fault = delay = Delay(lambda r: r.method == "PUT" and b"etags" in r.body)

    def let_it_in_before_the_last_shard(request):
        if "00004-of" in request.url and not delay.is_over.is_set():
            delay.is_over.set()
            old.processes[0].wait(60)

    with Job(bench, 1) as old:
        old.start(0, *job, AWS_ENDPOINT_URL=slow_relay.url)
        assert delay.is_holding.wait(60)
        change_the_recipe(bench)
        bucket.relay.fault = let_it_in_before_the_last_shard
        Job(bench, 1).run(*job)
        assert "another run has taken over" in old.wait(0, status=3).stderr
    assert_as_one_process(bench, bucket)


def test_a_late_leader_deletes_nothing_that_its_successor_published(bench, bucket, job, slow_relay):
    slow_relay.fault = delay = Delay(completes)
    with Job(bench, 1) as old:
        old.start(0, *job, AWS_ENDPOINT_URL=slow_relay.url)
        assert delay.is_holding.wait(60)
        assert "Kept 4 shards" in Job(bench, 1).run(*job).stdout
        delay.is_over.set()
        assert "another run has taken over" in old.wait(0, status=3).stderr
    assert_as_one_process(bench, bucket)


def test_jobs_that_write_files_in_one_folder_leave_each_other_alone(bench, bucket, job, slow_relay):
    slow_relay.fault = delay = Delay(completes)
    with Job(bench, 1) as first:
        first.start(
            0, "half", "old.pt", "-o", f"{bucket.url}/a.pt", AWS_ENDPOINT_URL=slow_relay.url
        )
        assert delay.is_holding.wait(60)
        Job(bench, 1).run("half", "old.pt", "-o", f"{bucket.url}/b.pt")
        delay.is_over.set()
        first.finish()
    assert list(bucket.contents()) == ["a.pt", "b.pt"]


def test_ranks_that_write_to_different_places_are_refused(bench, bucket, job):
    with Job(bench, 2) as ranks:
        ranks.start(0, *job)
        ranks.start(1, *job[:-1], f"{bucket.url}/other", "--rank-timeout=5")
        assert "give every rank the same output" in ranks.finish(status=2).stderr
    assert all(key.startswith("new/.regraft-ranks/") for key in bucket.names())


def test_notes_that_are_absent_or_may_not_be_read(bench, bucket, job, port):
    def is_a_note(request):
        return request.method == "GET" and ".regraft-ranks/" in request.url.partition("?")[0]

    bucket.relay.fault = lambda r: DENIED if is_a_note(r) else None
    assert "may not be read" in Job(bench, 1).run(*job, status=2).stderr
    bucket.relay.fault = lambda r: DENIED if is_a_note(r) and forward(port, r)[0] == 404 else None
    Job(bench, 2).run(*job)
    assert_as_one_process(bench, bucket)


def test_a_note_that_came_too_late_is_no_part_of_the_model(bench, bucket, job):
    bench.run(*job)
    bucket.put("new/.regraft-ranks/late", bench / "migrate.yaml")
    assert bench.json("half", job[-1], "-o", "copy")["diagnostics"] == []
    assert not list((bench / "copy").glob(".*"))
