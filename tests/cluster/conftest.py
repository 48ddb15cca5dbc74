import os
import sys
from functools import partial
from unittest import mock

import pytest
import torch
from buckets import Bucket
from hosts import GATEWAY, private_network, running_hosts
from servers import Server, forward, isolated, minio
from workbench import MIGRATE, Workbench

RECIPES = {"turn.yaml": "{transpose: true}", "negate.yaml": "{transpose: true}, {compute: '-x'}"}


@pytest.fixture(scope="session")
def minio_port(tmp_path_factory):
    with private_network(), minio(tmp_path_factory.mktemp("minio")) as port:
        yield port


@pytest.fixture(scope="session")
def alone(tmp_path_factory):
    """A source, and what one process makes of it by each recipe: 12 shards.

    Each of four ranks gets two small ones, and then one that is uploaded in two parts.
    """
    bench = Workbench(tmp_path_factory.mktemp("alone"))
    torch.manual_seed(1234)
    rows = [200] * 8 + [2200] * 4
    bench.save({f"w{i:02}": torch.randn(n, 1000) for i, n in enumerate(rows)}, "old.safetensors")
    for name, rules in RECIPES.items():
        bench.recipe(f"rules: [{rules}]\noutput: {{format: huggingface, shard-size: 1MB}}", name)
        bench.run(name, "old.safetensors", "-o", name.removesuffix(".yaml"))
    return bench


class Cluster:
    """Four nodes and a head, which share only a bucket. They reach it through a relay."""

    def __init__(self, hosts, bucket, alone):
        *self.nodes, self.head = hosts
        self.bucket, self.relay, self.alone = bucket, bucket.relay, alone
        self.source = bucket.put("old.safetensors", alone / "old.safetensors")
        for host in hosts:
            for name in RECIPES:
                (host.disk / name).write_text((alone / name).read_text())

    def command(self, recipe="turn", output="new"):
        return f"migrate {recipe}.yaml {self.source} -o {self.bucket.url}/{output} --distributed"

    def torchrun(self, *options):
        """Starts one rank on each node, which prints its status, since torchrun has its own."""
        launcher = f"{sys.executable} -m torch.distributed.run --nnodes=4 --master-addr=n08"
        rank = f"{self.command()} {' '.join(options)}; s=$?; echo status $s; exit $s"
        return [
            node.start(f"{launcher} --node-rank={i} --no-python sh -c '{rank}'")
            for i, node in enumerate(self.nodes)
        ]

    def start(self, nodes, command):
        """Starts a rank on each, with the variables that torchrun would set."""
        job = {"WORLD_SIZE": str(len(nodes)), "MASTER_ADDR": nodes[0].name}
        return [node.start(command, RANK=str(i), **job) for i, node in enumerate(nodes)]

    def assert_nothing_is_published(self):
        assert [key for key in self.bucket.names("new") if "/.regraft-ranks/" not in key] == []

    def writers(self):
        """The names of the nodes that have sent a part of a shard."""
        parts = [r for r in self.relay.log if "partNumber" in r.url and ".safetensors?" in r.url]
        return [node.name for node in self.nodes if any(r.client == node.address for r in parts)]

    def assert_as_one_process(self, recipe="turn", outputs=("new",)):
        """The bucket must hold nothing else, and no open upload."""
        files = {path.name: hash(path.read_bytes()) for path in (self.alone / recipe).iterdir()}
        wanted = {f"{output}/{name}": value for output in outputs for name, value in files.items()}
        found = {key: hash(content) for key, content in self.bucket.contents().items()}
        del found["old.safetensors"]
        assert found == wanted


@pytest.fixture
def cluster(minio_port, alone, tmp_path_factory):
    folder = tmp_path_factory.mktemp("hosts")  # Short, since it holds sockets.
    (folder / "bin").mkdir()
    (folder / "bin/migrate").symlink_to(MIGRATE)
    with Server(partial(forward, minio_port), GATEWAY) as relay:
        environment = isolated(folder / "home", relay.url, relay.url)
        environment["PATH"] = f"{folder}/bin:{environment['PATH']}"
        environment.setdefault("REGRAFT_PYTHON", sys.executable)
        with mock.patch.dict(os.environ, environment, clear=True), running_hosts(folder) as hosts:
            yield Cluster(hosts, Bucket(minio_port, relay), alone)
