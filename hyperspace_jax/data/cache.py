"""Remembers what takes a pass over a large data set to find. Deleting it only costs that time."""

import contextlib
import hashlib
import os
from pathlib import Path

import numpy as np

from hyperspace_jax.io import files, npz

LEAST_ROWS = 50_000


def recall(key: bytes) -> np.ndarray | None:
    with contextlib.suppress(ValueError, KeyError), npz.Archive(_path(key)) as archive:
        return archive["values"]
    return None


def remember(key: bytes, values: np.ndarray) -> None:
    with contextlib.suppress(OSError, ValueError):  # A home folder may be read-only.
        npz.write(_path(key), {"values": values})


def folder() -> Path:
    return files.local_path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "hyperspace_jax"


def _path(key: bytes) -> Path:
    return folder() / f"{hashlib.sha256(key).hexdigest()[:32]}.npz"
