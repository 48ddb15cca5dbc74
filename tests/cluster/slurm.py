"""A Slurm cluster whose settings, key, state and sockets all lie in the hosts' scratch folders."""

import os

from hosts import wait_until


def settings(head, nodes):
    folder = head.scratch
    lines = f"""
        ClusterName=test
        SlurmctldHost={head.name}({head.address})
        SlurmUser=root
        AuthInfo=socket={folder}/munge.socket
        StateSaveLocation={folder}/state
        SlurmdSpoolDir={folder}/spool
        SlurmctldPidFile={folder}/slurmctld.pid
        SlurmdPidFile={folder}/slurmd.pid
        SlurmdParameters=config_overrides
        ProctrackType=proctrack/linuxproc
        TaskPlugin=task/none
        MpiDefault=none
        MailProg=/bin/true
        SelectType=select/cons_tres
        SelectTypeParameters=CR_CPU
        SchedulerParameters=batch_sched_delay=0
        MessageTimeout=60
        PartitionName=all Nodes=ALL Default=YES""".split("\n")
    lines[-1:-1] = [f"NodeName={node.name} NodeAddr={node.address} CPUs=4" for node in nodes]
    return "".join(line.strip() + "\n" for line in lines)


def start_slurm(head, nodes):
    """It ends with the hosts. Returns the variables that its commands need."""
    variables = {"SLURM_CONF": str(head.scratch / "slurm.conf")}
    key = os.urandom(128)
    for host in [head, *nodes]:
        (host.disk / "slurm.conf").write_text(settings(head, nodes))
        (host.disk / "munge.key").touch(0o600)
        (host.disk / "munge.key").write_bytes(key)
        # --force, since other users cannot reach a socket in the tests' folder.
        files = " ".join(
            f"--{kind}-file=$PWD/munge.{kind}" for kind in ("key", "log", "pid", "seed")
        )
        host.run(f"munged --force --socket=$PWD/munge.socket {files}")
    daemons = [head.start("slurmctld -D", **variables)]
    daemons += [node.start("slurmd -D", **variables) for node in nodes]

    def is_ready():
        for daemon in daemons:
            assert daemon.popen.poll() is None, daemon.log.read_text()
        return head.run("sinfo -hN -o %T || true", **variables).split() == ["idle"] * len(nodes)

    wait_until(is_ready, "Slurm's nodes")
    return variables
