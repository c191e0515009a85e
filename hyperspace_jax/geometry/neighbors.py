"""Exact nearest neighbours. `nearest` is a host driver, and cannot be traced or differentiated."""

import functools
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from numpy.typing import ArrayLike

from hyperspace_jax.errors import UserError, listing, require
from hyperspace_jax.geometry import euclidean, sphere
from hyperspace_jax.geometry.numerics import checked_rows, inner_products, padded

__all__ = ["Neighbors", "nearest"]

METRICS = ("euclidean", "cosine", "inner_product")
# A block of products stays below 32 MiB, past which a CPU maps fresh memory for every call.
_QUERY_BLOCK, _STORED_BLOCK = 256, 28672
_GATHERED_VALUES = 2**25
# Products only choose candidates. These spare ones cover rows that their rounding misplaced.
_SPARE = 8
_NEVER = -1e37

Best = tuple[jax.Array, jax.Array]  # The closeness and index of each query's candidates.


class Neighbors(NamedTuple):
    """`[queries, k]` arrays, nearest first."""

    distances: np.ndarray
    indices: np.ndarray


def nearest(
    queries: ArrayLike, stored: ArrayLike | None = None, *, k: int, metric: str = "euclidean"
) -> Neighbors:
    """Finds each query's `k` nearest stored rows, in float32.

    It compares blocks of fixed size, and spreads the queries over this host's devices.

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
    by_row, everywhere = (NamedSharding(mesh, PartitionSpec(*axes)) for axes in (["queries"], []))
    count = min(k + within + _SPARE, len(stored))
    most = min(_QUERY_BLOCK, _GATHERED_VALUES // (count * stored.shape[1]))
    # Powers of two keep the number of compiled shapes small.
    size = len(devices) * 2 ** (min(2 * len(queries) // len(devices), most) | 1).bit_length() // 2
    starts = range(0, max(len(queries), 1), size)
    blocks = [jax.device_put(padded(queries[at : at + size], size), by_row) for at in starts]
    rows = jax.device_put(stored, everywhere)

    found = []
    for start, block, best in zip(
        starts, blocks, _candidates(blocks, rows, count, metric), strict=True
    ):
        own = np.arange(start, start + size, dtype=np.int32) if within else np.full(size, -1, "i")
        found.append(jax.device_get(_ranked(block, own, rows, best, k, metric)))
    return Neighbors(*(np.concatenate(parts)[: len(queries)] for parts in zip(*found, strict=True)))


def _candidates(blocks: list[jax.Array], stored: jax.Array, count: int, metric: str) -> list[Best]:
    parts = -(-len(stored) // max(_STORED_BLOCK, 2 * count))
    size = -(-len(stored) // parts)
    # Centring keeps a common offset from swamping the products.
    centre = stored[:_STORED_BLOCK].mean(axis=0) * (metric == "euclidean")
    shape = (len(blocks[0]), count)
    nothing = np.full(shape, -np.inf, np.float32), np.zeros(shape, np.int32)
    best = [jax.device_put(nothing, block.sharding) for block in blocks]

    def merge(keys: jax.Array, first: jax.Array, block: jax.Array, so_far: Best) -> Best:
        # Without the wait, the keys of every block might lie in memory at once.
        return jax.block_until_ready(_merged(block, centre, keys, first, so_far))

    # A CPU's `top_k` takes one core, so a second block's products fill the others meanwhile.
    # Several devices must all get their work in one order.
    with ThreadPoolExecutor(2 if len(stored.devices()) == 1 else 1) as pool:
        for start in range(0, len(stored), size):
            keys = _keys(stored, centre, start, size, metric)
            best = list(pool.map(functools.partial(merge, *keys), blocks, best))
    return best


@functools.partial(jax.jit, static_argnums=(3, 4))
def _keys(
    stored: jax.Array, centre: jax.Array, start: int, size: int, metric: str
) -> tuple[jax.Array, jax.Array]:
    """A block of rows as columns, which multiply faster. Each ends in a term of its closeness."""
    first = jnp.minimum(start, len(stored) - size)  # The last block overlaps the one before.
    rows = jax.lax.dynamic_slice_in_dim(stored, first, size) - centre
    rows = sphere.normalize(rows) if metric == "cosine" else rows
    offsets = (
        -jnp.sum(rows**2, axis=1) / 2 if metric == "euclidean" else jnp.zeros(size, rows.dtype)
    )
    offsets = jnp.where(first + jnp.arange(size) < start, _NEVER, offsets)
    return jnp.vstack([rows.T, offsets]), first.astype(jnp.int32)


@jax.jit
def _merged(
    queries: jax.Array, centre: jax.Array, keys: jax.Array, first: jax.Array, best: Best
) -> Best:
    count = best[0].shape[1]
    extended = jnp.pad(queries - centre, [(0, 0), (0, 1)], constant_values=1)
    top, at = jax.lax.top_k(inner_products(extended, keys.T), count)
    top, kept = jax.lax.top_k(jnp.concatenate([best[0], top], axis=1), count)
    return top, jnp.take_along_axis(jnp.concatenate([best[1], first + at], axis=1), kept, axis=1)


@functools.partial(jax.jit, static_argnums=(4, 5))
def _ranked(
    queries: jax.Array, own: jax.Array, stored: jax.Array, best: Best, k: int, metric: str
) -> tuple[jax.Array, jax.Array]:
    closeness, indices = best
    distances = (
        -closeness if metric == "inner_product" else _direct(queries, stored[indices], metric)
    )
    distances = jnp.where(indices == own[:, None], jnp.inf, distances)
    distances, indices = jax.lax.sort((distances, indices), num_keys=2)
    return distances[:, :k], indices[:, :k]


def _direct(queries: jax.Array, candidates: jax.Array, metric: str) -> jax.Array:
    """Distances from differences, which are exact for close rows."""
    if metric == "euclidean":
        return euclidean.distance(queries[:, None], candidates)
    x, y = sphere.normalize(queries)[:, None], sphere.normalize(candidates)
    return jnp.where(x.any(axis=-1) & y.any(axis=-1), jnp.sum((x - y) ** 2, axis=-1) / 2, 1)
