import os
import sys

import pytest
import torch
from workbench import MIGRATE, Workbench

# The package that was built beside the command.
sys.path.insert(0, str(MIGRATE.parent / "python"))
os.environ.setdefault("REGRAFT_PYTHON", sys.executable)


@pytest.fixture
def bench(tmp_path):
    torch.manual_seed(1234)
    return Workbench(tmp_path)
