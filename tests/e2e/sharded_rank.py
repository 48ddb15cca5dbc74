"""One of four ranks on gloo, for test_python_sharded.py. Its judge is the unsharded model."""

import contextlib
import copy
import sys
from datetime import timedelta
from pathlib import Path
from unittest import mock

import pytest
import regraft
import torch
import torch.distributed as dist
from safetensors.torch import save_file
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from training import assert_equal, chain, recipe, stepped

RANK = int(sys.argv[1])
TURN = {"match": "weight", "transpose": True}


def network():
    """Over four ranks, some shards are uneven and some are empty."""
    return chain(up=nn.Linear(6, 14), act=nn.Tanh(), down=nn.Linear(14, 6), head=nn.Linear(6, 1))


def sharded(kind, model=None):
    model = model or network()
    names = {"hybrid": ("copies", "data"), "both": ("data", "tensor")}.get(kind)
    mesh = init_device_mesh("cpu", (2, 2) if names else (4,), mesh_dim_names=names)
    if kind in ("tensor", "both"):
        plan = {"up": ColwiseParallel(), "down": RowwiseParallel()}
        parallelize_module(model, mesh["tensor"] if names else mesh, plan)
    if kind != "tensor":
        for module in [model.up, model.down, model]:
            fully_shard(module, mesh=mesh["data"] if kind == "both" else mesh)
    return model


def whole(tensors):
    return {name: t.full_tensor() if isinstance(t, DTensor) else t for name, t in tensors.items()}


def turned(tensors):
    return {name: t.t().contiguous() for name, t in tensors.items()}


@contextlib.contextmanager
def no_collectives():
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        yield
    assert not [event.name for event in profile.events() if "c10d" in event.name]


def check_every_layout_gets_its_own_part():
    for kind in ["fsdp", "hybrid", "tensor", "both"]:
        plain, model = network(), sharded(kind)
        save_file(turned(plain.state_dict()), f"{RANK}.safetensors")
        with no_collectives():
            regraft.load_into(model, recipe(TURN), f"{RANK}.safetensors", strict=True)
        assert_equal(whole(model.state_dict()), dict(plain.state_dict()))
        if kind != "tensor":  # Its forward pass wants even shards.
            x = torch.randn(3, 6)
            torch.testing.assert_close(model(x), plain(x))


def check_a_model_that_has_run_is_filled():
    """FSDP2 leaves the root's parameters gathered after a forward pass."""
    plain, model, x = network(), sharded("fsdp"), torch.randn(3, 6)
    model(x)
    regraft.load_into(model, recipe(), plain, strict=True)
    torch.testing.assert_close(model(x), plain(x))


def check_values_of_whole_tensors_and_random_ones_agree_across_ranks():
    rules = [
        {"match": "up.weight", "compute": "x / norm(x)"},
        {"match": "down", "initialize": {"method": "normal", "existing": "replace"}},
    ]
    source, plain, model = network(), network(), sharded("both")
    for each in (plain, model):
        regraft.load_into(each, recipe(*rules), source, seed=3)
    assert_equal(whole(model.state_dict()), dict(plain.state_dict()))


def check_training_resumes():
    plain, model, x = network(), sharded("fsdp"), torch.randn(3, 6)
    optimizers = [
        stepped(torch.optim.Adam(plain.named_parameters())),
        torch.optim.Adam(model.parameters()),
    ]
    saved = copy.deepcopy({"model": plain.state_dict(), "optimizer": optimizers[0].state_dict()})
    regraft.load_into(model, recipe(), saved, optimizer=optimizers[1], strict=True)
    for each, optimizer in zip([plain, model], optimizers, strict=True):
        optimizer.zero_grad()
        each(x).sum().backward()
        optimizer.step()
    torch.testing.assert_close(whole(model.state_dict()), dict(plain.state_dict()))


def check_a_hook_gets_shards():
    plain, model = network(), sharded("fsdp")
    hook = mock.Mock()
    model.up.register_load_state_dict_pre_hook(
        lambda _, state, *__: hook(state["up.weight"].placements)
    )
    regraft.load_into(model, recipe(), plain)
    hook.assert_called_once_with(model.up.weight.placements)
    assert_equal(whole(model.state_dict()), dict(plain.state_dict()))


def check_a_model_on_meta_needs_memory_first():
    with torch.device("meta"):
        model = network()
    plain, model = network(), sharded("fsdp", model)
    with pytest.raises(regraft.MigrationError, match="to_empty"):
        regraft.load_into(model, recipe(), plain)
    regraft.load_into(model.to_empty(device="cpu"), recipe(), plain)
    assert_equal(whole(model.state_dict()), dict(plain.state_dict()))


def check_what_no_rank_has_is_refused():
    model, plain = sharded("fsdp"), network()
    before = copy.deepcopy(plain.state_dict())
    with pytest.raises(regraft.MigrationError, match=r"another rank holds.*untouched"):
        regraft.load_into(plain, recipe(), model)
    assert_equal(plain.state_dict(), before)
    with pytest.raises(regraft.MigrationError, match="another rank holds"):
        regraft.migrate(recipe(), model, f"{RANK}.pt")
    assert not Path(f"{RANK}.pt").exists()
    terms = DTensor.from_local(torch.ones(1), model.head.bias.device_mesh, [Partial()])
    plain.head.bias = nn.Parameter(terms)
    with pytest.raises(regraft.MigrationError):
        regraft.load_into(plain, recipe(), network())


torch.manual_seed(0)
store = dist.FileStore("store", 4)
dist.init_process_group(
    "gloo", store=store, rank=RANK, world_size=4, timeout=timedelta(seconds=120)
)
for name, check in list(globals().items()):
    if name.startswith("check_"):
        check()
        print(name)
dist.barrier()
dist.destroy_process_group()
