"""Compiled programs that outlive their run, so that another seed or rate compiles nothing."""

import collections
import contextlib
import hashlib
import os
from collections.abc import Hashable
from typing import Any

import jax

from hyperspace_jax.data import cache

_MOST_KEPT = 32
_kept: collections.OrderedDict[Hashable, Any] = collections.OrderedDict()


def reused(jitted: Any, identity: Hashable) -> Any:
    """The first function that was given with this identity, which JAX has compiled already."""
    earlier = _kept.setdefault(identity, jitted)
    _kept.move_to_end(identity)
    if len(_kept) > _MOST_KEPT:
        _kept.popitem(last=False)
    return earlier


def keep_between_commands() -> None:
    """Turns on JAX's persistent cache, unless the user has set it up or it cannot be written."""
    if jax.config.values["jax_compilation_cache_dir"] is not None:
        return
    folder = cache.folder() / "compiled"
    with contextlib.suppress(OSError):
        folder.mkdir(0o700, parents=True, exist_ok=True)  # What it holds is run, so it is private.
    if os.access(folder, os.W_OK):
        jax.config.update("jax_compilation_cache_dir", str(folder))
        if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)  # Small ones add up.


def identity_by_text(jitted: Any, *arguments: Any) -> Hashable:
    """For a user's code, which may read anything, and so has to be traced again."""
    lowered = jitted.lower(*arguments)
    text = lowered.as_text()
    if "callback" in text:  # The text does not say which Python function it calls.
        return jitted
    trees = lowered.in_tree, jax.tree.structure(lowered.out_info)
    return hashlib.sha256(text.encode()).digest(), *trees
