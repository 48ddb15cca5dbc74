"""Runs DeepSpeed on the CPU, with a process for each rank."""

import os
import sys
import tempfile
import traceback
from collections.abc import Callable

os.environ.update(DS_ACCELERATOR="cpu", GLOO_SOCKET_IFNAME="lo", MASTER_ADDR="127.0.0.1")

import deepspeed.comm.torch
import torch


def on_ranks(count: int, work: Callable[[], None]) -> None:
    # Otherwise DeepSpeed first compiles an extension for shared memory.
    vars(sys.modules["deepspeed.comm.torch"])["build_shm_op"] = lambda: None
    with tempfile.TemporaryDirectory() as folder:
        children = []
        for rank in range(count):
            if child := os.fork():
                children.append(child)
                continue
            try:
                os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(count))
                torch.distributed.init_process_group(
                    "gloo", f"file://{folder}/store", rank=rank, world_size=count
                )
                deepspeed.init_distributed("gloo")
                work()
                torch.distributed.barrier()
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
        if any(os.waitpid(child, 0)[1] for child in children):
            sys.exit("a rank has failed")
