"""JAX's persistent cache of compiled programs, as the commands keep it."""

import contextlib
import os
import re
from pathlib import Path

import jax

from hyperspace_jax.data import cache

MAX_BYTES = 2 * 2**30
_UNREADABLE = re.compile(r"Error reading persistent compilation cache entry for '([\w.-]+)'")


def turn_on() -> None:
    """Leaves alone a cache that the user has set up, and does without where it cannot write.

    Only host 0 would write it. On GPUs, a host that compiles then waits a day for one that loads.
    """
    if jax.config.values["jax_compilation_cache_dir"] or jax.distributed.is_initialized():
        return
    with contextlib.suppress(OSError):
        _folder().mkdir(0o700, parents=True, exist_ok=True)  # It is run, so it is private.
    if os.access(_folder(), os.W_OK):
        _trim()
        jax.config.update("jax_compilation_cache_dir", str(_folder()))
        if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)  # Small ones add up.


def repairs(warning: str) -> bool:
    """Removes the entries of a program that JAX cannot read, since it would never replace them."""
    found = _UNREADABLE.match(warning)
    if not found or jax.config.values["jax_compilation_cache_dir"] != str(_folder()):
        return False
    for entry in _folder().glob(f"{found[1]}-*"):
        entry.unlink(missing_ok=True)
    return True


def _folder() -> Path:
    return cache.folder() / "compiled"


def _trim() -> None:
    """Removes the entries that were used longest ago. JAX's own limit lists all at each write."""
    with contextlib.suppress(OSError):  # Another command may be trimming it.
        entries, size = {entry: entry.stat() for entry in _folder().iterdir()}, 0
        for entry in sorted(entries, key=lambda entry: -entries[entry].st_atime):
            if (size := size + entries[entry].st_size) > MAX_BYTES:
                entry.unlink()
