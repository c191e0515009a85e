"""Remembers what takes long to find or to compile. Deleting it only costs that time."""

import contextlib
import hashlib
import os
import shutil
from pathlib import Path

import jax
import numpy as np

from hyperspace_jax.io import files, npz

MIN_ROWS = 50_000


def recall(key: bytes) -> np.ndarray | None:
    with contextlib.suppress(ValueError, KeyError), npz.Archive(_path(key)) as archive:
        return archive["values"]
    return None


def remember(key: bytes, values: np.ndarray) -> None:
    with contextlib.suppress(OSError, ValueError):  # A home folder may be read-only.
        npz.write(_path(key), {"values": values})


def keep_compiled_programs() -> None:
    """Turns on JAX's persistent cache, unless the user has set it up or it cannot be written."""
    if jax.config.values["jax_compilation_cache_dir"] is not None:
        return
    compiled = folder() / "compiled"
    with contextlib.suppress(OSError):
        compiled.mkdir(0o700, parents=True, exist_ok=True)  # It is run, so it is private.
    if os.access(compiled, os.W_OK):
        jax.config.update("jax_compilation_cache_dir", str(compiled))
        if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)  # Small ones add up.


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
    if not copy.exists():
        files.make_folder(copy.parent)
        own = copy.with_name(f"{os.getpid()}-{copy.name}")  # Others may be fetching it too.
        with (
            files.replacing(own) as scratch,
            path.open("rb") as source,
            scratch.open("wb") as target,
        ):
            shutil.copyfileobj(source, target, 2**24)
        own.replace(copy)
    return copy
