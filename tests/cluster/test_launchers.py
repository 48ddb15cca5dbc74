"""Real launchers on four hosts, from S3 to S3."""

from functools import partial

import pytest
from hosts import IMPATIENT, wait_until
from slurm import start_slurm

ALL = ["n08", "n09", "n10", "n11"]


@pytest.fixture
def login(cluster):
    """Runs a command on the head node of a Slurm cluster."""
    return partial(cluster.head.run, **start_slurm(cluster.head, cluster.nodes))


def sbatch(cluster, login, script, status=0):
    """What the script printed, on the first node. `sbatch --wait` may sleep for half a minute."""
    login(f"sbatch --nodes 4 --ntasks 4 --output job.out --wrap '{script}; echo $? > status'")
    ended = cluster.nodes[0].disk / "status"
    wait_until(lambda: ended.exists() and ended.read_text(), "the batch job")
    printed = (cluster.nodes[0].disk / "job.out").read_text()
    assert int(ended.read_text()) == status, printed
    return printed


def test_torchrun(cluster):
    printed = [launcher.wait() for launcher in cluster.torchrun()]
    assert "12 shards for 4 ranks" in printed[0] and "".join(printed).count("Wrote s3://") == 1
    assert cluster.writers() == ALL
    cluster.assert_as_one_process()


@pytest.mark.parametrize(
    ("options", "ranks", "writers"),
    [
        ("--nodes 4 --ntasks-per-node 1", 4, ALL),
        ("--nodelist n11,n09 --ntasks-per-node 3 --distribution cyclic", 6, ["n09", "n11"]),
    ],
)
def test_srun_needs_no_address(cluster, login, options, ranks, writers):
    printed = login(f"srun {options} {cluster.command()}")
    assert f"12 shards for {ranks} ranks" in printed and printed.count("Wrote s3://") == 1
    assert cluster.writers() == writers
    cluster.assert_as_one_process()


def test_sbatch_with_two_steps_at_once_on_the_same_nodes(cluster, login):
    first, second = (f"srun --overlap {cluster.command(output=name)}" for name in "ab")
    printed = sbatch(cluster, login, f"{first} & {second} && wait $!")
    assert printed.count("12 shards for 4 ranks") == 2
    assert cluster.writers() == ALL
    cluster.assert_as_one_process(outputs="ab")


def test_sbatch_without_srun_is_refused(cluster, login):
    printed = sbatch(cluster, login, cluster.command(), status=2)
    assert "put `srun` before `migrate`" in printed


def test_an_arbitrary_distribution_needs_an_address(cluster, login):
    command = f"srun --ntasks 2 --distribution arbitrary --nodelist n11,n08 {cluster.command()}"
    assert "MASTER_ADDR is not set" in login(command, 2)
    login(command, MASTER_ADDR="n11")
    cluster.assert_as_one_process()


def test_a_path_that_each_host_has_for_itself_is_refused(cluster):
    command = f"migrate turn.yaml {cluster.source} -o new --distributed {IMPATIENT}"
    printed = [rank.wait(2) for rank in cluster.start(cluster.nodes[:2], command)]
    assert "a file system that all machines share" in printed[0]
    assert not any((node.disk / "new").exists() for node in cluster.nodes)
