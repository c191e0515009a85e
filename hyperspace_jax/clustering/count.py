"""How many clusters an embedding on the sphere holds, and what ω they need."""

from __future__ import annotations

import dataclasses
import math

import numpy as np
from numpy.typing import ArrayLike
from sklearn import preprocessing

from hyperspace_jax.errors import UserError, require
from hyperspace_jax.geometry.numerics import checked_rows

_BLOCK = 4096
_STEEP = 0.5  # A steep step gains more than this fraction of the mean gain so far.
_LEVEL = 0.9  # A knee has at least this fraction of the curve's full height,
_LEVEL_STEPS = 2  # and at least this many dimensions after it.


def omega_bound(count: int) -> float:
    """The least ω at which `count` clusters fit without conflict: π / arccos(−1 / (K − 1)).

    It takes K − 1 dimensions, and at this ω the clusters must form a regular simplex. The bound
    is below 2 for every K.

    Args:
        count: K, at least 2.

    Returns:
        The bound on ω.

    Examples:
        >>> round(omega_bound(3), 6)
        1.5
    """
    require(count >= 2, "count", count, "at least 2")
    return math.pi / math.acos(-1 / (count - 1))


@dataclasses.dataclass(frozen=True)
class CountEstimate:
    """What the PCA curve says about the number of clusters.

    Attributes:
        count: K, or None if the curve does not show it.
        curve: `[dim]`. Entry d − 1 is the tail angle, in radians, with d components kept.
        reason: A sentence on why.
    """

    count: int | None
    curve: np.ndarray
    reason: str


def infer_count(
    embeddings: ArrayLike, cannot_link: ArrayLike, *, tail_fraction: float = 0.05
) -> CountEstimate:
    """Reads K from the number of principal components that it takes to part unlinked pairs.

    The curve is the paper's (Zhang and Chen, NeurIPS 2025): with d components kept, the mean of
    the smallest angles between unlinked examples. It rises until d = K − 1. The rule that finds
    this knee is ours, and is set out in docs/clustering.md.

    Args:
        embeddings: `[examples, dim]`. Only their directions count.
        cannot_link: `[pairs, 2]` indices of examples that belong apart.
        tail_fraction: ρ, the fraction of the pairs whose angles are averaged.

    Returns:
        A `CountEstimate`, whose `count` is None if the curve has no clear knee.

    Examples:
        >>> labels = np.arange(300) % 3
        >>> pairs = hx.clustering.sample_pairs(labels, 500)
        >>> infer_count(np.eye(8)[labels], pairs[pairs[:, 2] == 0, :2]).count
        3
    """
    x, pairs = checked_rows(embeddings, "embeddings"), np.asarray(cannot_link)
    require(0 < tail_fraction <= 1, "tail_fraction", tail_fraction, "above 0 and at most 1")
    is_table = pairs.ndim == 2 and pairs.shape[1] == 2 and len(pairs) and pairs.dtype.kind in "iu"
    if not is_table or pairs.min() < 0 or pairs.max() >= len(x):
        raise UserError(
            f"cannot_link must be [pairs, 2] row numbers from 0 to {len(x) - 1}, with one or "
            "more pairs."
        )
    return read_knee(_tail_angles(x, pairs, tail_fraction))


def _tail_angles(x: np.ndarray, pairs: np.ndarray, tail_fraction: float) -> np.ndarray:
    used, ends = np.unique(pairs, return_inverse=True)
    points = preprocessing.normalize(x[used].astype(np.float64))
    points -= points.mean(axis=0)
    points = points @ np.linalg.eigh(points.T @ points).eigenvectors[:, ::-1]
    ends, tail = ends.reshape(-1, 2), math.ceil(tail_fraction * len(pairs))
    smallest = np.empty((0, x.shape[1]))
    for start in range(0, len(ends), max(_BLOCK, tail)):
        first, second = points[ends[start : start + max(_BLOCK, tail)].T]
        # Running sums give the cosine for every d at once.
        lengths = np.sqrt(np.cumsum(first**2, axis=1) * np.cumsum(second**2, axis=1))
        products = np.cumsum(first * second, axis=1)
        cosines = np.divide(products, lengths, out=np.ones_like(products), where=lengths > 0)
        angles = np.arccos(np.clip(cosines, -1, 1))
        smallest = np.sort(np.concatenate([smallest, angles]), axis=0)[:tail]
    return smallest.mean(axis=0)


def read_knee(curve: np.ndarray) -> CountEstimate:
    """The knee is the last steep step, if the curve is level after it."""
    heights = np.maximum.accumulate(curve)
    gains, dims = np.diff(heights, prepend=0), np.arange(1, len(curve) + 1)
    if not len(steep := dims[gains > _STEEP * heights / dims]):
        return CountEstimate(None, curve, "No clear knee: unlinked examples coincide.")
    knee = int(steep[-1])
    if knee > len(curve) - _LEVEL_STEPS:
        reason = f"No clear knee: {len(curve)} dimensions are too few to show one; use more."
    elif heights[knee - 1] < _LEVEL * heights[-1]:
        reason = "No clear knee: the curve for K levels off only gradually."
    else:
        return CountEstimate(knee + 1, curve, f"The curve levels off at {knee} components.")
    return CountEstimate(None, curve, reason)
