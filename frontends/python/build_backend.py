"""scikit-build-core, with the headers of the `torch` that is installed already, if one will do.

Only otherwise does a build download PyTorch, which is several gigabytes.
"""

import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from scikit_build_core import build
from scikit_build_core.build import (
    build_sdist,
    build_wheel,
    get_requires_for_build_sdist,
    prepare_metadata_for_build_wheel,
)

__all__ = [
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
    "prepare_metadata_for_build_wheel",
]


def find_torch() -> str:
    # pip hides the installed packages through environment variables, which -E ignores.
    for flags in ["-E"], []:
        command = [sys.executable, *flags, str(Path(__file__).with_name("find_torch.py"))]
        if folder := subprocess.run(command, capture_output=True, text=True).stdout.strip():
            return folder
    return ""


def get_requires_for_build_wheel(config_settings: Any = None) -> list[str]:
    torch = [] if os.environ["REGRAFT_TORCH_ROOT"] else ["torch>=2.10"]
    return build.get_requires_for_build_wheel(config_settings) + torch


os.environ["REGRAFT_TORCH_ROOT"] = os.getenv("REGRAFT_TORCH_ROOT") or find_torch()
