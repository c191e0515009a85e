"""Counts the triplets that violate a margin, without listing them. Internal."""

import functools

import jax
import jax.numpy as jnp

_MAX_VISITED = 32  # For more positives than this, sorting is quicker than a pass for each.


def uses(
    distances: jax.Array,
    margin: jax.Array,
    positives: jax.Array,
    negatives: jax.Array,
    *,
    semihard: bool,
) -> jax.Array:
    """For each pair, the number of triplets with d_n < d_p + margin that it is in.

    A negative's count has a minus sign. So the sum of d_p − d_n is that of `uses * distances`.
    """
    arrays = distances, margin, positives, negatives
    most = positives.sum(axis=1).max(initial=0)
    by_visiting = functools.partial(_by_visiting, most, semihard)
    by_sorting = functools.partial(_by_sorting, semihard)
    by_the_quicker = functools.partial(jax.lax.cond, most <= _MAX_VISITED, by_visiting, by_sorting)
    # A GPU sorts quickly, and would wait for the host at each pass.
    return jax.lax.platform_dependent(*arrays, cpu=by_the_quicker, default=by_sorting)


def _by_visiting(
    most: jax.Array,
    semihard: bool,
    distances: jax.Array,
    margin: jax.Array,
    positives: jax.Array,
    negatives: jax.Array,
) -> jax.Array:
    """Counts in passes, each of which takes every anchor's next positive."""
    columns, last = jnp.arange(distances.shape[1]), distances.shape[1]
    to_negatives = jnp.where(negatives, distances, jnp.inf)

    def visit(_: jax.Array, carried: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        counts, before = carried
        at = jnp.where(positives & (columns > before), columns, last).min(axis=1, keepdims=True)
        own = jnp.take_along_axis(distances, at, axis=1, mode="fill", fill_value=-jnp.inf)
        active = (to_negatives < own + margin) & (to_negatives > own if semihard else True)
        ones = active.astype(counts.dtype)
        return jnp.where(columns == at, ones.sum(axis=1, keepdims=True), counts - ones), at

    start = jnp.zeros_like(distances), jnp.full_like(distances[:, :1], -1, columns.dtype)
    return jax.lax.fori_loop(0, jnp.minimum(most, _MAX_VISITED), visit, start)[0]


def _by_sorting(
    semihard: bool,
    distances: jax.Array,
    margin: jax.Array,
    positives: jax.Array,
    negatives: jax.Array,
) -> jax.Array:
    """Counts by looking up each pair among the anchor's sorted pairs of the other kind."""

    def places(ordered: jax.Array, values: jax.Array, side: str) -> jax.Array:
        return jax.vmap(functools.partial(jnp.searchsorted, side=side))(ordered, values)

    to_positives, to_negatives = (
        jnp.sort(jnp.where(mask, distances, jnp.inf), stable=False)
        for mask in (positives, negatives)
    )
    as_positive = places(to_negatives, distances + margin, "left")
    passed = places(to_positives + margin, distances, "right")
    if semihard:
        as_positive -= places(to_negatives, distances, "right")
        as_negative = places(to_positives, distances, "left") - passed
    else:
        as_negative = positives.sum(axis=1, keepdims=True) - passed
    counts = positives * jnp.maximum(as_positive, 0) - negatives * jnp.maximum(as_negative, 0)
    return counts.astype(distances.dtype)
