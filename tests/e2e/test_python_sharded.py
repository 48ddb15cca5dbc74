"""`load_into` fills tensors that share memory, and those that are spread over ranks."""

import subprocess
import sys
from pathlib import Path

import pytest
import regraft
import torch
from ranks import plain_environment
from torch import nn
from training import recipe, said
from workbench import MIGRATE, assert_bits


def test_four_ranks_fill_sharded_models(bench):
    script = Path(__file__).with_name("sharded_rank.py")
    variables = {"GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": str(MIGRATE.parent / "python")}
    with open(bench / "log", "w") as log:
        options = {
            "cwd": bench.folder,
            "stdout": log,
            "stderr": log,
            "env": plain_environment() | variables,
        }
        ranks = [subprocess.Popen([sys.executable, script, rank], **options) for rank in "0123"]
        try:
            statuses = [rank.wait(240) for rank in ranks]
        finally:
            for rank in ranks:
                rank.kill()
    printed = (bench / "log").read_text()
    assert statuses == [0] * 4, printed[-6000:]
    assert printed.count("check_") == 4 * script.read_text().count("def check_")


VIEWS = {
    "transposed": lambda w: w.T,
    "some rows": lambda w: w[1:3],
    "flat": lambda w: w.view(-1),
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_tensors_in_one_memory_need_values_that_agree(bench, view):
    model, w, other = nn.Module(), torch.randn(4, 4), torch.randn(3)
    model.whole, model.other = nn.Parameter(torch.zeros(4, 4)), nn.Parameter(torch.zeros(3))
    model.part = nn.Parameter(view(model.whole.data))
    source = {"whole": w, "other": other, "part": view(w).clone()}
    regraft.load_into(model, recipe({"compute": "x * 2"}), source, strict=True)
    assert_bits(model.state_dict(), {name: value * 2 for name, value in source.items()})
    source["part"][-1] += 1
    with pytest.raises(
        regraft.MigrationError, match=r"whole, part in overlapping.*partly"
    ) as caught:
        regraft.load_into(model, recipe(), source)
    assert said(caught.value.report) == ["not-equal"]


def test_an_expanded_buffer_needs_rows_that_agree():
    model, rows = nn.Module(), torch.arange(3.0).repeat(2, 1)
    model.register_buffer("positions", torch.zeros(3).expand(2, 3))
    regraft.load_into(model, recipe(), {"positions": rows})
    assert_bits(model.positions, rows)
    with pytest.raises(regraft.MigrationError, match="positions in overlapping memory"):
        regraft.load_into(model, recipe(), {"positions": torch.randn(2, 3)})


def test_a_callers_matmul_precision_changes_no_bit(bench):
    model, source = nn.Linear(512, 512, bias=False), {"weight": torch.randn(512, 512)}
    regraft.load_into(model, recipe({"compute": "x @ x"}), source)
    exact = model.weight.detach().clone()
    torch.set_float32_matmul_precision("medium")
    try:
        regraft.load_into(model, recipe({"compute": "x @ x"}), source)
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")
    assert_bits(model.weight, exact)
