"""Gromov's δ: how far a set of points is from lying on a tree."""

from __future__ import annotations

import functools

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from hyperspace_jax.errors import listing, require
from hyperspace_jax.geometry import euclidean, poincare, spaces
from hyperspace_jax.geometry.numerics import checked_rows
from hyperspace_jax.metrics import checks

_METRICS = (*spaces.HYPERBOLIC, "euclidean", "precomputed")


def delta_rel(
    embeddings: ArrayLike,
    *,
    metric: str,
    c: float | None = None,
    max_norm: float | None = None,
    sample_size: int = 500,
    samples: int = 5,
    seed: int = 0,
) -> tuple[float, float]:
    """δ_rel = 2δ / diameter, which is 0 on a tree and at most 1.

    With G the Gromov products from a base point, δ = max_ijk (min(G_ik, G_kj) − G_ij). Each
    sample has its own points and base point. Larger samples give larger values, and points far out
    in the ball give smaller ones, so compare like with like.

    Args:
        embeddings: `[examples, dim]` embeddings, or `[examples, examples]` distances.
        metric: "poincare" or "lorentz", which take them as tangent vectors; "euclidean"; or
            "precomputed".
        c: The ball has the curvature −c. By default it is `poincare.curvature_for` the embeddings.
        max_norm: For "poincare", the length to which longer embeddings are clipped.
        sample_size: Points per sample. The time grows with its cube.
        samples: How many samples.
        seed: Chooses the samples.

    Returns:
        The mean over the samples, and their standard deviation.

    Examples:
        >>> line = np.arange(20.0)[:, None]
        >>> round(delta_rel(line, metric="euclidean")[0], 4)
        0.0
    """
    embeddings = checked_rows(embeddings, "embeddings")
    require(metric in _METRICS, "metric", metric, f"one of {listing(_METRICS)}")
    require(sample_size > 0, "sample_size", sample_size, "at least 1")
    require(samples > 0, "samples", samples, "at least 1")
    require(len(embeddings) > 0, "The number of embeddings", len(embeddings), "at least 1")
    is_square = metric != "precomputed" or embeddings.shape[0] == embeddings.shape[1]
    require(is_square, "The shape of the precomputed distances", embeddings.shape, "square")
    if metric in spaces.HYPERBOLIC:
        c, metric = checks.curvature(c and spaces.in_ball(c, metric), embeddings), "poincare"
    if max_norm is not None:
        require(
            metric == "poincare" and max_norm > 0, "max_norm", max_norm, "above 0, with poincare"
        )
        embeddings = np.asarray(euclidean.clip_norm(jnp.asarray(embeddings), max_norm))
    random = np.random.RandomState(seed)
    values = []
    for _ in range(samples):
        rows = random.permutation(len(embeddings))[:sample_size]
        sample = embeddings[np.ix_(rows, rows)] if metric == "precomputed" else embeddings[rows]
        values.append(float(_of_sample(sample, c, metric)))
    return float(np.mean(values)), float(np.std(values))


@functools.partial(jax.jit, static_argnums=2)
def _of_sample(sample: jax.Array, c: float, metric: str) -> jax.Array:
    if metric == "poincare":
        distances = poincare.pairwise_distance_from_tangents(sample, sample, c)
    elif metric == "euclidean":
        distances = euclidean.pairwise_distance(sample - sample[0], sample - sample[0])
    else:
        distances = sample
    products = (distances[0][:, None] + distances[0] - distances) / 2
    by_row = jax.lax.map(
        lambda row: jnp.max(jnp.minimum(row, products).max(axis=1) - row), products
    )
    return jnp.where(distances.max() > 0, 2 * by_row.max() / distances.max(), 0)
