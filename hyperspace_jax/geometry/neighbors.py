"""Exact nearest neighbours. `nearest` is a host driver, and cannot be traced or differentiated."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from numpy.typing import ArrayLike

from hyperspace_jax.errors import UserError, listing, require
from hyperspace_jax.geometry import euclidean, sphere
from hyperspace_jax.geometry.numerics import checked_rows, inner_products

__all__ = ["Neighbors", "nearest"]

METRICS = ("euclidean", "cosine", "inner_product")
_QUERY_BLOCK = 1024  # Per device.
_STORED_BLOCK = 16384
_GATHERED_VALUES = 2**25
# Products only choose candidates. These spare ones cover rows that their rounding misplaced.
_SPARE = 8


class Neighbors(NamedTuple):
    """`[queries, k]` arrays, nearest first."""

    distances: np.ndarray
    indices: np.ndarray


def nearest(
    queries: ArrayLike, stored: ArrayLike | None = None, *, k: int, metric: str = "euclidean"
) -> Neighbors:
    """Finds each query's `k` nearest stored rows, in float32.

    It works in blocks of fixed size, and spreads the queries over this host's devices.

    Args:
        queries: `[queries, dim]`.
        stored: `[rows, dim]`. If None, the queries are searched against themselves, and each
            passes over its own index, though not its duplicates.
        k: How many neighbours.
        metric: "euclidean"; "cosine", for 1 − cos; or "inner_product", for −x·y.

    Example:
        >>> nearest([[0.0], [1.0], [5.0]], k=1).indices.tolist()
        [[1], [0], [1]]
    """
    within = stored is None
    queries = checked_rows(queries, "queries")
    stored = queries if stored is None else checked_rows(stored, "stored")
    available = len(stored) - within
    require(metric in METRICS, "metric", metric, f"one of {listing(METRICS)}")
    require(0 < k <= available, "k", k, f"from 1 to the {available} rows that can be neighbours")
    if queries.shape[1] != stored.shape[1]:
        raise UserError(
            f"The queries have {queries.shape[1]} columns and the stored rows {stored.shape[1]}. "
            "Embed both with the same model."
        )

    devices = jax.local_devices()
    mesh = jax.make_mesh((len(devices),), ("queries",), (AxisType.Auto,), devices=devices)
    by_row = NamedSharding(mesh, PartitionSpec("queries"))
    rows = jax.device_put(stored, NamedSharding(mesh, PartitionSpec()))
    centre = stored.mean(axis=0, dtype=np.float64).astype(np.float32)
    candidates = min(k + _SPARE, available)
    most = min(_QUERY_BLOCK, _GATHERED_VALUES // (candidates * stored.shape[1]))
    # Powers of two keep the number of compiled shapes small.
    size = len(devices) * 2 ** (min(2 * len(queries) // len(devices), most) | 1).bit_length() // 2
    found = []
    for start in range(0, max(len(queries), 1), size):
        block = np.zeros((size, queries.shape[1]), np.float32)
        block[: len(queries) - start] = queries[start : start + size]
        own = np.arange(start, start + size) if within else np.full(size, -1)
        result = _search(*jax.device_put((block, own), by_row), rows, centre, candidates, metric)
        found.append([part[:, :k] for part in jax.device_get(result)])
    return Neighbors(*(np.concatenate(parts)[: len(queries)] for parts in zip(*found, strict=True)))


@functools.partial(jax.jit, static_argnums=(4, 5))
def _search(
    queries: jax.Array, own: jax.Array, stored: jax.Array, centre: jax.Array, k: int, metric: str
) -> tuple[jax.Array, jax.Array]:
    blocks = -(-len(stored) // max(_STORED_BLOCK, 2 * k))
    size = -(-len(stored) // blocks)

    def closeness(rows: jax.Array) -> jax.Array:
        if metric == "euclidean":  # Centring keeps a common offset from swamping the products.
            rows = rows - centre
            return inner_products(queries - centre, rows) - jnp.sum(rows**2, axis=1) / 2
        return inner_products(queries, sphere.normalize(rows) if metric == "cosine" else rows)

    def visit(block: jax.Array, best: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        start = jnp.minimum(block * size, len(stored) - size)  # The last block overlaps.
        index = start + jnp.arange(size)
        wanted = (index >= block * size) & (index != own[:, None])
        scores = closeness(jax.lax.dynamic_slice_in_dim(stored, start, size))
        top, at = jax.lax.top_k(jnp.where(wanted, scores, -jnp.inf), k)
        top, kept = jax.lax.top_k(jnp.concatenate([best[0], top], axis=1), k)
        indices = jnp.concatenate([best[1], (start + at).astype(jnp.int32)], axis=1)
        return top, jnp.take_along_axis(indices, kept, axis=1)

    shape = (len(queries), k)
    nothing = jnp.full(shape, -jnp.inf, jnp.float32), jnp.zeros(shape, jnp.int32)
    scores, indices = jax.lax.fori_loop(0, blocks, visit, nothing)
    distances = -scores if metric == "inner_product" else _direct(queries, stored[indices], metric)
    distances, indices = jax.lax.sort((distances, indices), num_keys=2)
    return distances, indices


def _direct(queries: jax.Array, candidates: jax.Array, metric: str) -> jax.Array:
    """Distances from differences, which are exact for close rows."""
    if metric == "euclidean":
        return euclidean.distance(queries[:, None], candidates)
    x, y = sphere.normalize(queries)[:, None], sphere.normalize(candidates)
    return jnp.where(x.any(axis=-1) & y.any(axis=-1), jnp.sum((x - y) ** 2, axis=-1) / 2, 1)
