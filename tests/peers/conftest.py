import sys

import pytest
import torch
from workbench import MIGRATE, Workbench

# The package that was built beside the command.
sys.path.insert(0, str(MIGRATE.parent / "python"))
pytest.register_assert_rewrite("judging")


@pytest.fixture
def bench(tmp_path, monkeypatch):
    monkeypatch.setenv("REGRAFT_PYTHON", sys.executable)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    torch.manual_seed(1234)
    return Workbench(tmp_path)
