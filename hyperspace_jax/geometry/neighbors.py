"""Exact nearest neighbours, found on the device."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from hyperspace_jax.distributed import blocks, memory
from hyperspace_jax.errors import UserError, listing, require
from hyperspace_jax.geometry import euclidean, sphere
from hyperspace_jax.geometry.numerics import checked_anywhere, inner_products

__all__ = ["Neighbors", "nearest"]

METRICS = ("euclidean", "cosine", "inner_product")
# Products only choose candidates. These spare ones cover points that their rounding misplaced.
_SPARE = 8
_NEVER = -1e37
_LARGEST_GROUP = 32
_FEWEST_QUERIES = 512  # In a product, which with fewer is bound by reading the stored points.

Best = tuple[jax.Array, jax.Array]  # The closeness and index of each query's candidates.


class Neighbors(NamedTuple):
    """`[queries, k]` arrays, nearest first. They are NumPy's, or under a trace JAX's."""

    distances: Any
    indices: Any


def nearest(
    queries: ArrayLike, stored: ArrayLike | None = None, *, k: int, metric: str = "euclidean"
) -> Neighbors:
    """Finds each query's `k` nearest stored points, in float32.

    It works in blocks that are sized from the device's memory, and spreads the queries over this
    host's devices. It can be traced under `jit`, where a query that is not finite gives NaN.

    Args:
        queries: `[queries, dim]`.
        stored: `[points, dim]`. If None, the queries are searched against themselves, and each
            passes over its own index, though not its duplicates.
        k: How many neighbours.
        metric: "euclidean"; "cosine", for 1 − cos; or "inner_product", for −x·y.

    Example:
        >>> nearest([[0.0], [1.0], [5.0]], k=1).indices.tolist()
        [[1], [0], [1]]
    """
    within = stored is None
    queries = checked_anywhere(queries, "queries")
    stored = queries if stored is None else checked_anywhere(stored, "stored")
    available = len(stored) - within
    require(metric in METRICS, "metric", metric, f"one of {listing(METRICS)}")
    require(0 < k <= available, "k", k, f"from 1 to the {available} points that can be neighbours")
    if queries.shape[1] != stored.shape[1]:
        raise UserError(
            f"The queries have {queries.shape[1]} columns and the stored points {stored.shape[1]}. "
            "Embed both with the same model."
        )

    own = np.arange(len(queries), dtype=np.int32) if within else np.full(len(queries), -1, np.int32)
    size = blocks.size_for(len(queries), 4 * max(queries.shape[1], k))
    return blocks.map_rows(_search, stored, (queries, own), size=size, k=k, metric=metric)


def _search(
    stored: jax.Array, block: tuple[jax.Array, jax.Array], *, k: int, metric: str
) -> Neighbors:
    queries, own = block
    count = min(k + 1 + _SPARE, len(stored))
    rows = queries, own, _candidates(queries, stored, count, metric)
    size = blocks.size_for(len(queries), count * stored.shape[1], gathered=True)
    return blocks.map_rows(_ranked, stored, rows, size=size, k=k, metric=metric)


def _candidates(queries: jax.Array, stored: jax.Array, count: int, metric: str) -> Best:
    most = max(memory.block_values() // max(_FEWEST_QUERIES, stored.shape[1]), 2 * count)
    size = -(-len(stored) // -(-len(stored) // most))
    # Centring keeps a common offset from swamping the products.
    centre = stored[:: -(-len(stored) // 1024)].mean(axis=0) * (metric == "euclidean")
    extended = jnp.pad(queries - centre, [(0, 0), (0, 1)], constant_values=1)
    at_once = blocks.size_for(len(queries), size)

    def closest_from(start: Any) -> Best:
        keys, first = _keys(stored, centre, start, size, metric)
        top, at = blocks.map_rows(_closest, keys, extended, size=at_once, count=count)
        return top, first + at

    def merged(best: Best, start: jax.Array) -> tuple[Best, None]:
        closeness, indices = map(jnp.hstack, zip(best, closest_from(start), strict=True))
        top, kept = jax.lax.top_k(closeness, count)
        return (top, jnp.take_along_axis(indices, kept, axis=1)), None

    best = closest_from(0)
    if size == len(stored):
        return best
    return jax.lax.scan(merged, best, jnp.arange(size, len(stored), size, jnp.int32))[0]


def _keys(
    stored: jax.Array, centre: jax.Array, start: Any, size: int, metric: str
) -> tuple[jax.Array, jax.Array]:
    """A block of rows, in whole groups. Each ends in a term of its closeness."""
    first = jnp.minimum(start, len(stored) - size)  # The last block overlaps the one before.
    rows = jax.lax.dynamic_slice_in_dim(stored, first, size) - centre
    rows = sphere.normalize(rows) if metric == "cosine" else rows
    rows = jnp.pad(rows, [(0, -size % _LARGEST_GROUP), (0, 1)])
    places = jnp.arange(len(rows))
    offsets = -jnp.sum(rows**2, axis=1) / 2 if metric == "euclidean" else jnp.float32(0)
    offsets = jnp.where((first + places < start) | (places >= size), _NEVER, offsets)
    return rows.at[:, -1].set(offsets), first  # In place, where joining them would copy.


def _closest(keys: jax.Array, queries: jax.Array, *, count: int) -> Best:
    """The best lie in the groups with the best maxima, which spares `top_k` most of a long row."""
    closeness = inner_products(queries, keys)
    size = min(
        1 << (len(keys) // count).bit_length() // 2, _LARGEST_GROUP
    )  # Both searches are as long.
    if size < 8:
        top, at = jax.lax.top_k(closeness, count)
        return top, at
    groups = closeness.reshape(len(queries), -1, size)
    _, chosen = jax.lax.top_k(groups.max(axis=2), count)
    members = jnp.take_along_axis(groups, chosen[..., None], axis=1, mode="promise_in_bounds")
    top, at = jax.lax.top_k(jax.lax.collapse(members, 1), count)
    return top, size * jnp.take_along_axis(chosen, at // size, axis=1) + at % size


def _ranked(
    stored: jax.Array, block: tuple[jax.Array, jax.Array, Best], *, k: int, metric: str
) -> Neighbors:
    queries, own, (closeness, indices) = block
    distances = (
        -closeness if metric == "inner_product" else _direct(queries, stored[indices], metric)
    )
    distances = jnp.where(indices == own[:, None], jnp.inf, distances)
    distances, indices = jax.lax.sort((distances, indices), num_keys=2)
    is_finite = jnp.isfinite(queries).all(axis=1, keepdims=True)
    return Neighbors(jnp.where(is_finite, distances[:, :k], jnp.nan), indices[:, :k])


def _direct(queries: jax.Array, candidates: jax.Array, metric: str) -> jax.Array:
    """Distances from differences, which are exact for close points."""
    if metric == "euclidean":
        return euclidean.distance(queries[:, None], candidates)
    x, y = sphere.normalize(queries)[:, None], sphere.normalize(candidates)
    return jnp.where(x.any(axis=-1) & y.any(axis=-1), jnp.sum((x - y) ** 2, axis=-1) / 2, 1)
