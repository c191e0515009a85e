"""Compiled programs that outlive their run, so that another seed or rate compiles nothing."""

import collections
import hashlib
from collections.abc import Hashable
from typing import Any

import jax

_MOST_KEPT = 32
_kept: collections.OrderedDict[Hashable, Any] = collections.OrderedDict()


def reused(jitted: Any, identity: Hashable) -> Any:
    """The first function that was given with this identity, which JAX has compiled already."""
    earlier = _kept.setdefault(identity, jitted)
    _kept.move_to_end(identity)
    if len(_kept) > _MOST_KEPT:
        _kept.popitem(last=False)
    return earlier


def identity_by_text(jitted: Any, *arguments: Any) -> Hashable:
    """For a user's code, which may read anything, and so has to be traced again."""
    lowered = jitted.lower(*arguments)
    text = lowered.as_text()
    if "callback" in text:  # The text does not say which Python function it calls.
        return jitted
    trees = lowered.in_tree, jax.tree.structure(lowered.out_info)
    return hashlib.sha256(text.encode()).digest(), *trees
