"""The Pearson correlation between two distances over all pairs of nodes. Internal."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

_PAIRS_PER_BLOCK = 2**19


def over_pairs(
    distances_from: Callable[[jax.Array], jax.Array], filled: jax.Array, resolution: jax.Array
) -> jax.Array:
    """The correlation, or 0 with gradient 0 where it is undefined.

    Args:
        distances_from: Gives `[2, len(rows), slots]` distances from the given slots to all.
        filled: `[slots]`, true for the slots that count.
        resolution: `[2]`. A distance whose std is below this varies by rounding alone.
    """
    slots = len(filled)
    blocks = -(-slots * slots // _PAIRS_PER_BLOCK)
    rows = jnp.arange(blocks * -(-slots // blocks)).reshape(blocks, -1)

    def moments(rows: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        inside = jnp.minimum(rows, slots - 1)
        counted = (rows[:, None] < jnp.arange(slots)) & filled[inside, None] & filled
        return _moments(distances_from(inside), counted)

    if blocks == 1:
        pairs, _, products = moments(rows[0])
    else:  # Recomputing each block in the backward pass keeps memory to one block.
        counts, means, within = jax.lax.map(jax.checkpoint(moments), rows)
        pairs, _, between = _moments(means.T, counts)
        products = within.sum(axis=0) + between

    squares = jnp.diagonal(products)
    undefined = (pairs < 2) | jnp.any(squares <= pairs * resolution**2)
    scales = jax.lax.rsqrt(jnp.where(undefined, 1, squares))
    return jnp.where(undefined, 0, products[0, 1] * scales[0] * scales[1])


def _moments(values: jax.Array, weights: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The total weight, `[2]` means and `[2, 2]` centred products of two weighted variables."""
    values, weights = values.reshape(2, -1), weights.ravel().astype(values.dtype)
    total = weights.sum()
    means = jnp.sum(weights * values, axis=1) / jnp.maximum(total, 1)
    centred = values - means[:, None]
    return total, means, jnp.sum(weights * centred[:, None] * centred, axis=-1)
