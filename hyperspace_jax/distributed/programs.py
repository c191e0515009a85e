"""Compiled programs that outlive their run, so that another seed or rate compiles nothing."""

import collections
import functools
import hashlib
import itertools
from collections.abc import Hashable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core

from hyperspace_jax.distributed import hosts

DETERMINISTIC = {"xla_gpu_deterministic_ops": True}  # CPUs and TPUs are so without it.
_MAX_KEPT = 64
# On a CPU, XLA gives convolutions to a library whose gradients take up to nine times as long.
_MATMULS_ALONE = {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"}
_kept: collections.OrderedDict[Hashable, Any] = collections.OrderedDict()


def reused(jitted: Any, identity: Hashable) -> Any:
    """The first function that was given with this identity, which JAX has compiled already."""
    earlier = _kept.setdefault(identity, jitted)
    _kept.move_to_end(identity)
    if len(_kept) > _MAX_KEPT:
        _kept.popitem(last=False)
    return earlier


def identity_by_text(jitted: Any, *arguments: Any) -> Hashable:
    """Traces the function, and hashes its program and constants.

    A user's code may read any global, so neither its name nor a graph definition identifies it.
    """
    traced = jitted.trace(*arguments)
    lowered = traced.lower()
    text = lowered.as_text()
    if "callback" in text:  # The text does not say which Python function it calls.
        return jitted
    digest = hashlib.sha256(text.encode())
    # In JAX 0.12, each jaxpr holds its constants, and the text leaves out the large ones.
    constants = (getattr(program, "consts", ()) for program in _programs(traced.jaxpr))
    for array in map(jnp.asarray, itertools.chain(*constants)):
        is_key = jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)
        digest.update(hosts.fetched(jax.random.key_data(array) if is_key else array).tobytes())
    return digest.digest(), lowered.in_tree, jax.tree.structure(lowered.out_info)


@functools.cache
def for_cpu_convolutions() -> dict[str, Any]:
    """Compiler options for a CPU's training step. They are experimental, so a JAX may lack them."""
    one = jax.sharding.SingleDeviceSharding(jax.local_devices(backend="cpu")[0])
    try:
        trial = jax.jit(jnp.negative, compiler_options=_MATMULS_ALONE)
        trial.lower(jax.ShapeDtypeStruct((), jnp.float32, sharding=one)).compile()
    except jax.errors.JaxRuntimeError:
        return {}
    return _MATMULS_ALONE


def operations(program: Any) -> Iterator[Any]:
    """The equations of a jaxpr, and of all the jaxprs inside it."""
    for inner in _programs(program):
        yield from inner.eqns


def _programs(program: Any) -> Iterator[Any]:
    yield program
    for inner in core.subjaxprs(program):
        yield from _programs(inner)
