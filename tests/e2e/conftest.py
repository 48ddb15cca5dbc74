import pytest
import torch
from workbench import Workbench


@pytest.fixture
def bench(tmp_path):
    torch.manual_seed(1234)
    return Workbench(tmp_path)
