"""Remembers what takes long to find or to fetch. Deleting it only costs that time."""

import contextlib
import hashlib
import os
import shutil
from pathlib import Path

import numpy as np

from hyperspace_jax.io import files, locks, npz

MIN_ROWS = 50_000


def recall(key: bytes) -> np.ndarray | None:
    with contextlib.suppress(ValueError, KeyError), npz.Archive(_path(key)) as archive:
        return archive["values"]
    return None


def remember(key: bytes, values: np.ndarray) -> None:
    with contextlib.suppress(OSError, ValueError):  # A home folder may be read-only.
        npz.write(_path(key), {"values": values})


def folder() -> Path:
    return files.any_path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "hyperspace_jax"


def _path(key: bytes) -> Path:
    return folder() / f"{hashlib.sha256(key).hexdigest()[:32]}.npz"


def local_copy(path: Path) -> Path:
    """The file itself, or a download of it, for readers that need one on a disk."""
    if files.is_local(path):
        return path
    version = repr((str(path), path.stat())).encode()
    copy = folder() / "fetched" / f"{hashlib.sha256(version).hexdigest()[:32]}{path.suffix}"
    files.make_folder(copy.parent)
    notice = f"Waiting for another process on this machine, before {path} is read."
    with locks.awaited(copy.parent, unless=copy.exists, notice=notice):
        if not copy.exists():
            with (
                files.replacing(copy) as scratch,
                path.open("rb") as source,
                scratch.open("wb") as target,
            ):
                shutil.copyfileobj(source, target, 2**24)
    return copy
