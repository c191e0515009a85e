"""Cuts a loss's work on all classes into blocks, so that no `[batch, classes]` array is made.

Internal. A batch-level loss uses it with the batch's examples as its classes.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from hyperspace_jax.distributed import meshes

# Per device. Up to the first, one product is quicker: blocks are computed again for the gradient.
_MAX_WHOLE_LOGITS = 2**27
_BLOCK_LOGITS = 2**24
_MIN_CLASSES = 512  # In a block, since each block also reads the whole batch.


def over_classes(
    function: Callable[[Any, jax.Array], Any], batch: jax.Array, tables: Any, *, cost: int = 1
) -> Any:
    """Stacks `function(part of each table, classes)` over the blocks.

    Args:
        function: Also gets the class of each row of its parts, or −1 for a row to leave out.
        batch: `[..., dim]`, the embeddings that will meet each block.
        tables: A pytree of `[classes, ...]` arrays.
        cost: The memory that an example and a class take, as a multiple of a plain softmax's.
    """
    count, examples = len(jax.tree.leaves(tables)[0]), cost * math.prod(batch.shape[:-1])
    axes = meshes.automatic_axes(batch, tables)
    devices = math.prod(axes.values())
    if examples * count <= _MAX_WHOLE_LOGITS * devices:
        return jax.tree.map(lambda part: part[None], function(tables, jnp.arange(count)))

    # A block takes a slice of every shard, since a slice across shards would gather them all.
    padded = count + -count % axes.get(meshes.CLASSES, 1)
    shards = math.gcd(padded, devices)
    length = padded // shards
    most = max(_BLOCK_LOGITS * devices // examples, _MIN_CLASSES)
    size = min(max(1 << most.bit_length() - 1, shards) // shards, length)

    def by_shard(table: jax.Array) -> jax.Array:
        spare = [(0, padded - count)] + [(0, 0)] * (table.ndim - 1)
        return jnp.pad(table, spare).reshape(shards, length, *table.shape[1:])

    tables = jax.tree.map(by_shard, tables)

    @jax.checkpoint
    def block(start: jax.Array) -> Any:
        first = jnp.minimum(start, length - size)  # The last overlaps, where padding would copy.
        places = first + jnp.arange(size)
        classes = places + length * jnp.arange(shards)[:, None]
        classes = jnp.where((places >= start) & (classes < count), classes, -1)
        parts = jax.tree.map(
            lambda table: jax.lax.collapse(
                jax.lax.dynamic_slice_in_dim(table, first, size, 1), 0, 2
            ),
            tables,
        )
        return function(parts, classes.ravel())

    return jax.lax.map(block, jnp.arange(0, length, size))
