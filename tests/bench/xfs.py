"""A loop-mounted XFS image, in which files can share extents. The peers' tests use it too."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class CannotMount(Exception):
    """The kernel or the user's rights allow no such mount."""


class NoXfsprogs(Exception):
    """Unlike a refused mount, this is mended by installing a package."""


@contextmanager
def mounted(folder: Path, size_bytes: int) -> Iterator[Path]:
    """An empty file system of at least 300 MiB, whose sparse image lies in `folder`."""
    mkfs = shutil.which("mkfs.xfs") or shutil.which("mkfs.xfs", path="/usr/sbin:/sbin")
    if not mkfs:
        raise NoXfsprogs("mkfs.xfs is missing: install xfsprogs")
    image, root = folder / "xfs.img", folder / "xfs"
    root.mkdir()
    try:
        with image.open("wb") as file:
            file.truncate(size_bytes)
        subprocess.run([mkfs, "-q", "-m", "reflink=1", image], check=True)
        mount = subprocess.run(["mount", "-o", "loop", image, root], capture_output=True, text=True)
        if mount.returncode:
            raise CannotMount(f"cannot mount an XFS image: {' '.join(mount.stderr.split())}")
        try:
            yield root
        finally:
            # Lazily, since a failed test may still have a file mapped.
            subprocess.run(["umount", "--lazy", root], check=True)
    finally:
        image.unlink(missing_ok=True)
        root.rmdir()


def free_bytes(root: Path) -> int:
    """Syncs first, since blocks are only reserved until then."""
    subprocess.run(["sync", "--file-system", root], check=True)
    status = os.statvfs(root)
    return status.f_bavail * status.f_frsize
