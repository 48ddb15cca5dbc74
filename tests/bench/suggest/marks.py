"""Reads which tensors a draft marks."""

import re
import subprocess


def marked_names(draft: str) -> set[str]:
    blocks = re.findall(r"# (?:GUESS|NO SOURCE): .*\n((?:  #   .*\n)+)", draft)
    patterns = " ".join(re.findall(r"#   (.*)", "".join(blocks)))
    return set(subprocess.check_output(["bash", "-c", f"echo {patterns}"], text=True).split())
