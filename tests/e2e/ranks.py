"""Starts the ranks of a --distributed job on the loopback address, as a launcher would."""

import os
import subprocess
import sys

from servers import free_port
from workbench import MIGRATE

VARIABLES = {
    "torchrun": ("RANK", "WORLD_SIZE"),
    "srun": ("SLURM_PROCID", "SLURM_NTASKS"),
    "openmpi": ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    "mpich": ("PMI_RANK", "PMI_SIZE"),
}


def plain_environment():
    """Without the variables of any job that the tests themselves run in."""
    prefixes = (
        "RANK",
        "WORLD_SIZE",
        "LOCAL_",
        "MASTER_",
        "SLURM_",
        "OMPI_",
        "PMI_",
        "TORCHELASTIC",
    )
    return {name: value for name, value in os.environ.items() if not name.startswith(prefixes)}


class Job:
    """A context, which ends whichever ranks are left."""

    def __init__(self, bench, size, launcher="torchrun", program=MIGRATE):
        self.bench, self.size, self.launcher, self.program = bench, size, launcher, program
        self.port = free_port()
        self.processes = {}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes.values():
            if process.returncode is None:
                process.kill()
                process.communicate()

    def start(self, rank, *arguments, cwd=".", **variables):
        place = dict(zip(VARIABLES[self.launcher], (str(rank), str(self.size)), strict=True))
        store = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(self.port)}
        self.processes[rank] = subprocess.Popen(
            [self.program, *arguments, "--distributed"],
            cwd=self.bench / cwd,
            env=plain_environment() | place | store | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def wait(self, rank, status=0):
        """What the rank printed, once it has ended with that status."""
        process = self.processes[rank]
        stdout, stderr = process.communicate(timeout=120)
        assert process.returncode == status, f"rank {rank}: {stderr}"
        return subprocess.CompletedProcess(process.args, status, stdout, stderr)

    def finish(self, status=0):
        """What rank 0 printed. The others must end as it does, and in silence."""
        first, *others = (self.wait(rank, status) for rank in range(self.size))
        assert [other.stdout + other.stderr for other in others] == [""] * len(others)
        return first

    def run(self, *arguments, status=0, **variables):
        with self:
            for rank in range(self.size):
                self.start(rank, *arguments, **variables)
            return self.finish(status)


def torchrun(bench, size, *arguments):
    launcher = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={size}"]
    launcher += [
        "--master-addr=127.0.0.1",
        "--local-addr=127.0.0.1",
        f"--master-port={free_port()}",
    ]
    return subprocess.run(
        [*launcher, "--no-python", *arguments],
        cwd=bench.folder,
        env=plain_environment(),
        capture_output=True,
        text=True,
        timeout=240,
        check=False,
    )
