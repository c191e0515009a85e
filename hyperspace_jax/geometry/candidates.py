"""The few stored points among which a query's neighbours lie, found in blocks. Internal."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from hyperspace_jax.distributed import blocks, memory
from hyperspace_jax.geometry import sphere, tangents
from hyperspace_jax.geometry.numerics import inner_products

_NEVER = -1e37
_LARGEST_GROUP = 32
_MIN_QUERIES = 512  # In a product, which with fewer is bound by reading the stored points.
_DIRECT_QUERIES = 8  # Searched at once with no product. Seldom do many need that.
_TIE = 1e-5  # Distances that differ by this fraction are the same, as far as float32 can tell.

Best = tuple[jax.Array, jax.Array]  # The closeness and index of each query's candidates.


def by_products(queries: jax.Array, stored: jax.Array, count: int, metric: str) -> Best:
    """Finds candidates for the metrics in which closeness is one inner product."""
    size = _block_size(stored, count, max(_MIN_QUERIES, stored.shape[1]))
    # Centring keeps a common offset from swamping the products.
    centre = stored[:: -(-len(stored) // 1024)].mean(axis=0) * (metric == "euclidean")
    extended = jnp.pad(queries - centre, [(0, 0), (0, 1)], constant_values=1)
    at_once = blocks.size_for(len(queries), size)

    def closest(rows: jax.Array, is_new: jax.Array) -> Best:
        keys = _keys(rows - centre, is_new, metric)
        return blocks.map_rows(_closest_by_product, keys, extended, size=at_once, count=count)

    return _over_blocks(closest, stored, size, count)


def in_the_ball(queries: jax.Array, stored: jax.Array, count: int, c: jax.Array, k: int) -> Best:
    """Finds candidates among tangent vectors. The `k` nearest are sure to be among them.

    The ball multiplies an error in a direction by sinh 2√c |v|, so no number of spare candidates
    is enough. Products give lower bounds instead. A query whose k-th candidate is farther than the
    bound of some other point is searched again, by differences.
    """
    queries, stored, c = jax.lax.stop_gradient((queries, stored, c))
    size = _block_size(stored, count, max(_MIN_QUERIES, stored.shape[1]))
    at_once = blocks.size_for(len(queries), size)

    def closest(rows: jax.Array, is_new: jax.Array) -> Best:
        block = rows, is_new, c
        return blocks.map_rows(_closest_by_bound, block, queries, size=at_once, count=count)

    best = _over_blocks(closest, stored, size, count)
    if count == len(stored):
        return best
    gathered = blocks.size_for(len(queries), count * stored.shape[1], gathered=True)
    unsure = blocks.map_rows(_is_unsure, (stored, c), (queries, best), size=gathered, k=k)
    waiting = jnp.flatnonzero(unsure, size=len(queries) + _DIRECT_QUERIES, fill_value=len(queries))

    def searched_again(turn: jax.Array, best: Best) -> Best:
        at = jax.lax.dynamic_slice_in_dim(waiting, turn * _DIRECT_QUERIES, _DIRECT_QUERIES)
        top, indices = _by_differences(queries.at[at].get(mode="clip"), stored, count, c)
        return best[0].at[at].set(top, mode="drop"), best[1].at[at].set(indices, mode="drop")

    return jax.lax.fori_loop(0, -(-unsure.sum() // _DIRECT_QUERIES), searched_again, best)


def _block_size(stored: jax.Array, count: int, values_per_row: int) -> int:
    most = max(memory.block_values() // values_per_row, 2 * count)
    return -(-len(stored) // -(-len(stored) // most))


def _over_blocks(
    closest: Callable[[jax.Array, jax.Array], Best], stored: jax.Array, size: int, count: int
) -> Best:
    """Merges `closest(rows, is_new)` of each block of `size` stored points."""

    def closest_from(start: Any) -> Best:
        first = jnp.minimum(start, len(stored) - size)  # The last block overlaps the one before.
        rows = jax.lax.dynamic_slice_in_dim(stored, first, size)
        top, at = closest(rows, first + jnp.arange(size) >= start)
        return top, first + at

    def merged(best: Best, start: jax.Array) -> tuple[Best, None]:
        closeness, indices = map(jnp.hstack, zip(best, closest_from(start), strict=True))
        top, kept = jax.lax.top_k(closeness, count)
        return (top, jnp.take_along_axis(indices, kept, axis=1)), None

    best = closest_from(0)
    if size == len(stored):
        return best
    return jax.lax.scan(merged, best, jnp.arange(size, len(stored), size, jnp.int32))[0]


def _keys(rows: jax.Array, is_new: jax.Array, metric: str) -> jax.Array:
    """A block of rows, in whole groups. Each ends in a term of its closeness."""
    spare = 0, -len(rows) % _LARGEST_GROUP
    rows = jnp.pad(sphere.normalize(rows) if metric == "cosine" else rows, [spare, (0, 1)])
    offsets = -jnp.sum(rows**2, axis=1) / 2 if metric == "euclidean" else jnp.float32(0)
    offsets = jnp.where(jnp.pad(is_new, spare), offsets, _NEVER)
    return rows.at[:, -1].set(offsets)  # In place, where joining them would copy.


def _closest_by_product(keys: jax.Array, queries: jax.Array, *, count: int) -> Best:
    return _top(inner_products(queries, keys), count)


def _closest_by_bound(block: Any, queries: jax.Array, *, count: int) -> Best:
    rows, is_new, c = block
    spare = 0, -len(rows) % _LARGEST_GROUP
    bounds = tangents.pairwise_lower_bound(queries, jnp.pad(rows, [spare, (0, 0)]), c)
    return _top(jnp.where(jnp.pad(is_new, spare), -bounds, _NEVER), count)


def _is_unsure(parameters: Any, block: tuple[jax.Array, Best], *, k: int) -> jax.Array:
    (stored, c), (queries, (closeness, indices)) = parameters, block
    distances = tangents.distance_from_tangents(queries[:, None], stored[indices], c)
    others_from = -closeness.min(axis=1, keepdims=True)
    sure = jnp.sum(distances <= others_from * (1 + _TIE), axis=1)
    return (sure < k) & jnp.isfinite(queries).all(axis=1)


def _by_differences(queries: jax.Array, stored: jax.Array, count: int, c: jax.Array) -> Best:
    def closest(rows: jax.Array, is_new: jax.Array) -> Best:
        distances = tangents.distance_from_tangents(queries[:, None], rows, c)
        top, at = jax.lax.top_k(jnp.where(is_new, -distances, _NEVER), count)
        return top, at

    return _over_blocks(closest, stored, _block_size(stored, count, queries.size), count)


def _top(closeness: jax.Array, count: int) -> Best:
    """The best lie in the groups with the best maxima, which spares `top_k` most of a long row."""
    # At this size, both searches are as long.
    size = min(1 << (closeness.shape[1] // count).bit_length() // 2, _LARGEST_GROUP)
    if size < 8:
        top, at = jax.lax.top_k(closeness, count)
        return top, at
    groups = closeness.reshape(len(closeness), -1, size)
    _, chosen = jax.lax.top_k(groups.max(axis=2), count)
    members = jnp.take_along_axis(groups, chosen[..., None], axis=1, mode="promise_in_bounds")
    top, at = jax.lax.top_k(jax.lax.collapse(members, 1), count)
    return top, size * jnp.take_along_axis(chosen, at // size, axis=1) + at % size
