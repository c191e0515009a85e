"""Applies a module to any number of examples, on the mesh where its weights lie."""

from collections.abc import Callable
from typing import Any

import jax
from flax import nnx
from jax.sharding import NamedSharding

from hyperspace_jax.data import streaming
from hyperspace_jax.data.images import as_array, is_streamed
from hyperspace_jax.distributed import blocks


def map_rows(
    function: Callable[..., Any],
    module: nnx.Module,
    rows: Any,
    *arguments: Any,
    block_rows: int,
    sharding: NamedSharding,
    **static: Any,
) -> Any:
    """`function(module, rows, *arguments, **static)` in NumPy. It must treat all rows alike."""
    structure, state = nnx.split(module)
    parts = jax.tree.leaves(rows)
    results = blocks.each_block(
        _merged,
        (nnx.to_pure_dict(state), arguments),
        rows,
        size=block_rows,
        sharding=sharding,
        read=as_array,
        each=streaming.prefetched if any(map(is_streamed, parts)) else map,
        function=function,
        structure=structure,
        **static,
    )
    return blocks.joined(results, len(parts[0]))


def _merged(
    parameters: Any, rows: Any, *, function: Callable[..., Any], structure: Any, **static: Any
) -> Any:
    variables, arguments = parameters
    return function(nnx.merge(structure, variables, copy=True), rows, *arguments, **static)
