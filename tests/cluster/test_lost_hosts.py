"""A host loses its link at a chosen request. Its processes live on."""

import re
import threading

from hosts import IMPATIENT, PATIENCE_SECONDS

LOST = "has died or hangs, or is cut off"


class Outage:
    """Cuts the host off at its first request for which `is_due`.

    That request, and any that were on their way, reach the bucket when the outage ends.
    """

    def __init__(self, cluster, host, is_due):
        self.host, self.is_due = host, is_due
        self.has_begun, self.is_over = threading.Event(), threading.Event()
        cluster.relay.fault = self.hold

    def hold(self, request):
        if request.client != self.host.address or self.is_over.is_set():
            return
        if self.has_begun.is_set() or self.is_due(request):
            self.has_begun.set()
            self.host.cut_off()
            self.is_over.wait(PATIENCE_SECONDS)

    def end(self):
        assert self.has_begun.is_set()
        self.host.reconnect()
        self.is_over.set()


def is_in_mid_write(request):
    """Only a rank's third and last shard has a second part."""
    return "partNumber=2" in request.url


def is_a_note(request):
    return request.method == "PUT" and b"etags" in request.body


def completes(request):
    return request.method == "POST" and "uploadId" in request.url


def assert_only_the_rest_was_sent(cluster, printed):
    """The lost host had finished two shards. How far the others got depends on their speed."""
    kept = int(re.search(r"Kept (\d+) shards", printed)[1])
    sent = {r.url.partition("?")[0] for r in cluster.relay.log if ".safetensors?part" in r.url}
    assert 2 <= kept < 12 and len(sent) == 12 - kept


def test_torchrun_loses_a_host_and_the_next_run_keeps_the_finished_shards(cluster):
    outage = Outage(cluster, cluster.nodes[2], is_in_mid_write)
    printed = [launcher.wait(1) for launcher in cluster.torchrun(IMPATIENT)]
    assert f"rank 2 {LOST}" in printed[0] and "status 3" in printed[0]
    assert f"rank 0 {LOST}" in printed[2] and "status 3" in printed[2]
    cluster.assert_nothing_is_published()

    outage.end()
    cluster.relay.log.clear()
    printed = [launcher.wait() for launcher in cluster.torchrun()]
    assert_only_the_rest_was_sent(cluster, printed[0])
    cluster.assert_as_one_process()


def test_rank_zero_is_lost_and_the_other_hosts_finish_without_it(cluster):
    Outage(cluster, cluster.nodes[0], is_in_mid_write)
    first, *others = cluster.start(cluster.nodes, f"{cluster.command()} {IMPATIENT}")
    assert all(f"rank 0 {LOST}" in rank.wait(3) for rank in others)
    assert LOST in first.wait(3)
    cluster.assert_nothing_is_published()

    cluster.relay.log.clear()
    printed = [rank.wait() for rank in cluster.start(cluster.nodes[1:], cluster.command())]
    assert_only_the_rest_was_sent(cluster, printed[0])
    cluster.assert_as_one_process()


def test_a_host_comes_back_with_its_shard_while_another_recipe_is_written(cluster):
    leader, lost, *others = cluster.nodes
    outage = Outage(cluster, lost, is_a_note)
    job = {"WORLD_SIZE": "2", "MASTER_ADDR": leader.name}
    late = lost.start(cluster.command(), RANK="1", REGRAFT_RETRY_SECONDS="600", **job)
    leader.run(f"{cluster.command()} {IMPATIENT}", 3, RANK="0", **job)

    def come_back_before_the_last_shard_ends(request):
        if "00012-of" in request.url and is_in_mid_write(request):
            outage.end()
            late.popen.wait(PATIENCE_SECONDS)

    cluster.relay.fault = come_back_before_the_last_shard_ends
    printed = [rank.wait() for rank in cluster.start(others, cluster.command("negate"))]
    assert "Kept" not in printed[0]
    late.wait(3)
    cluster.assert_as_one_process("negate")


def test_rank_zero_comes_back_to_publish_after_the_next_run_has(cluster):
    outage = Outage(cluster, cluster.nodes[0], completes)
    command = f"REGRAFT_RETRY_SECONDS=600 {cluster.command()} {IMPATIENT}"
    late, other = cluster.start(cluster.nodes[:2], command)
    other.wait(3)
    cluster.assert_nothing_is_published()

    printed = [rank.wait() for rank in cluster.start(cluster.nodes[2:], cluster.command())]
    assert "Kept 12 shards" in printed[0]
    outage.end()
    assert "another run has taken over" in late.wait(3)
    cluster.assert_as_one_process()
