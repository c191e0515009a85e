"""How well each example finds the others of its class."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from hyperspace_jax.distributed import blocks
from hyperspace_jax.errors import UserError, require
from hyperspace_jax.geometry import euclidean, sphere
from hyperspace_jax.metrics import checks

_LAST = np.uint32(2**32 - 2)  # The key of the query itself: last, and of another class.


def retrieval(
    embeddings: ArrayLike,
    labels: ArrayLike,
    *,
    ks: Sequence[int] = (1, 5, 10),
    metric: str = "cosine",
    most_queries: int | None = None,
) -> dict[str, float]:
    """Recall@k and MAP@R (Musgrave et al., ECCV 2020), searching each example against the others.

    An example alone in its class is no query. In a tie, the one of another class comes first.

    Args:
        embeddings: `[examples, dim]`.
        labels: `[examples]`, of any type.
        ks: Each gives `recall@k`, the fraction of queries with their class among the k nearest.
        metric: "cosine" or "euclidean".
        most_queries: Takes a fixed sample of this many queries. All examples are still searched.

    Example:
        >>> retrieval([[0], [1], [3], [9]], list("aabb"), ks=[1], metric="euclidean")
        {'recall@1': 0.75, 'map@r': 0.75}
    """
    points, labels = checks.labelled(embeddings, labels, "embeddings")
    require(metric in ("cosine", "euclidean"), "metric", metric, "cosine or euclidean")
    require(all(k > 0 for k in ks), "ks", ks, "above 0")
    require(most_queries is None or most_queries > 0, "most_queries", most_queries, "above 0")
    _, codes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    queries = np.random.RandomState(0).permutation(np.flatnonzero(sizes[codes] > 1))[:most_queries]
    if not len(queries):
        raise UserError("No two examples share a label, so there is nothing to retrieve. Add more.")
    depth = int(min(max((*ks, sizes.max() - 1)), len(points) - 1))
    size = blocks.size_for(len(queries), len(points))
    search = (points, codes), (queries, sizes[codes[queries]] - 1)
    if jax.default_backend() == "cpu":  # There, NumPy sorts ten times as fast as XLA.
        keys = blocks.each_block(_keys, *search, size=size, metric=metric)
        firsts, precisions = blocks.joined((_scored(each, depth) for each in keys), len(queries))
    else:
        firsts, precisions = blocks.map_rows(
            _ranked, *search, size=size, metric=metric, depth=depth
        )
    recalls = {f"recall@{k}": float(np.mean(firsts <= k)) for k in ks}
    return recalls | {"map@r": float(np.mean(precisions, dtype=np.float64))}


def _keys(stored: Any, block: Any, *, metric: str) -> tuple[jax.Array, jax.Array]:
    """Integers that sort as the distances do, and end in a bit that is set for the own class."""
    (points, codes), (queries, mates) = stored, block
    if metric == "cosine":
        distances = jnp.maximum(1 - sphere.pairwise_cosine(points[queries], points), 0)
    else:
        distances = euclidean.pairwise_distance(points[queries], points)
    bits = jax.lax.bitcast_convert_type(distances, jnp.uint32)
    keys = bits << 1 | (codes[queries, None] == codes)
    return jnp.where(queries[:, None] == jnp.arange(len(points)), _LAST, keys), mates


def _scored(block: Any, depth: int) -> tuple[Any, Any]:
    """The rank of each query's first hit, and its average precision at R, in NumPy or JAX."""
    keys, mates = block
    xp = keys.__array_namespace__()
    hits, ranks = xp.sort(keys)[:, :depth] % 2 == 1, xp.arange(1, depth + 1)
    precisions = xp.cumsum(hits, axis=1) / ranks * (hits & (ranks <= mates[:, None]))
    return xp.where(hits, ranks, depth + 1).min(axis=1), precisions.sum(axis=1) / mates


def _ranked(stored: Any, block: Any, *, metric: str, depth: int) -> tuple[jax.Array, jax.Array]:
    return _scored(_keys(stored, block, metric=metric), depth)
