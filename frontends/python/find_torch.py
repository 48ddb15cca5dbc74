"""Prints the folder with the headers of this Python's PyTorch, if that is 2.10 or later."""

import sys
from importlib.metadata import distribution
from pathlib import Path

torch = distribution("torch")
if tuple(map(int, torch.version.split(".")[:2])) >= (2, 10):
    # pip's package holds its headers, and conda's leaves them to the environment.
    package = Path(str(torch.locate_file("torch")))
    print(package if (package / "include/torch/csrc/stable").is_dir() else sys.prefix)
