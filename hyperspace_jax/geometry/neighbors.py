"""Exact nearest neighbours, found on the device."""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from hyperspace_jax.distributed import blocks
from hyperspace_jax.errors import UserError, require
from hyperspace_jax.geometry import candidates, euclidean, spaces, sphere, tangents
from hyperspace_jax.geometry.numerics import checked_anywhere
from hyperspace_jax.tables import matching

__all__ = ["Neighbors", "nearest"]

METRICS = ("euclidean", "cosine", "inner_product", *spaces.HYPERBOLIC)
# Products only choose candidates. These spare ones cover points that their rounding misplaced.
_SPARE = 8


class Neighbors(NamedTuple):
    """`[queries, k]` arrays, nearest first. They are NumPy's, or under a trace JAX's."""

    distances: Any
    indices: Any


def nearest(
    queries: ArrayLike,
    stored: ArrayLike | None = None,
    *,
    k: int,
    metric: str = "euclidean",
    c: ArrayLike | None = None,
) -> Neighbors:
    """Finds each query's `k` nearest stored points, in float32.

    It works in blocks that are sized from the device's memory, and spreads the queries over this
    host's devices. It can be traced under `jit`, where a query that is not finite gives NaN.

    Args:
        queries: `[queries, dim]`.
        stored: `[points, dim]`. If None, the queries are searched against themselves, and each
            passes over its own index, though not its duplicates.
        k: How many neighbours.
        metric: "euclidean"; "cosine" or "sphere", for 1 − cos; "inner_product", for −x·y; or
            "poincare", for `poincare.distance_from_tangents` of tangent vectors at any norm; or
            "lorentz", for the hyperboloid's.
        c: For those two alone, whose curvature is −c. The default is 1.

    Returns:
        `Neighbors`, with `[queries, k]` distances and indices, the nearest first.

    Examples:
        >>> nearest([[0.0], [1.0], [5.0]], k=1).indices.tolist()
        [[1], [0], [1]]
    """
    within = stored is None
    queries = checked_anywhere(
        matching.in_order(queries, matching.names_in(stored), "queries"), "queries"
    )
    stored = queries if stored is None else checked_anywhere(stored, "stored")
    available = len(stored) - within
    c, metric = spaces.checked_curvature(c, metric), spaces.checked_metric(metric, METRICS)
    require(0 < k <= available, "k", k, f"from 1 to the {available} points that can be neighbours")
    if queries.shape[1] != stored.shape[1]:
        raise UserError(
            f"The queries have {queries.shape[1]} columns and the stored points {stored.shape[1]}. "
            "Embed both with the same model."
        )

    if metric == "lorentz":  # The ball's exponential map goes twice as far.
        queries, stored, metric = queries / 2, stored / 2, "poincare"
    own = np.arange(len(queries), dtype=np.int32) if within else np.full(len(queries), -1, np.int32)
    size = blocks.size_for(len(queries), 4 * max(queries.shape[1], k))
    return blocks.map_rows(_search, (stored, c), (queries, own), size=size, k=k, metric=metric)


def _search(space: Any, block: tuple[jax.Array, jax.Array], *, k: int, metric: str) -> Neighbors:
    (stored, c), (queries, own) = space, block
    count = min(k + 1 + _SPARE, len(stored))
    if metric == "poincare":  # One more than k, since a query may find itself.
        best = candidates.in_the_ball(queries, stored, count, c, k + 1)
    else:
        best = candidates.by_products(queries, stored, count, metric)
    size = blocks.size_for(len(queries), count * stored.shape[1], gathered=True)
    return blocks.map_rows(_ranked, space, (queries, own, best), size=size, k=k, metric=metric)


def _ranked(
    space: Any, block: tuple[jax.Array, jax.Array, candidates.Best], *, k: int, metric: str
) -> Neighbors:
    (stored, c), (queries, own, (closeness, indices)) = space, block
    distances = (
        -closeness if metric == "inner_product" else _direct(queries, stored[indices], metric, c)
    )
    distances = jnp.where(indices == own[:, None], jnp.inf, distances)
    distances, indices = jax.lax.sort((distances, indices), num_keys=2)
    is_finite = jnp.isfinite(queries).all(axis=1, keepdims=True)
    return Neighbors(jnp.where(is_finite, distances[:, :k], jnp.nan), indices[:, :k])


def _direct(queries: jax.Array, points: jax.Array, metric: str, c: jax.Array) -> jax.Array:
    """Distances from differences, which are exact for close points."""
    if metric == "euclidean":
        return euclidean.distance(queries[:, None], points)
    if metric == "poincare":
        return tangents.distance_from_tangents(queries[:, None], points, c)
    x, y = sphere.normalize(queries)[:, None], sphere.normalize(points)
    return jnp.where(x.any(axis=-1) & y.any(axis=-1), jnp.sum((x - y) ** 2, axis=-1) / 2, 1)
