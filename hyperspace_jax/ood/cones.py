"""The hypercones of one class: their axes, openings and heights. Internal."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from hyperspace_jax.distributed import blocks
from hyperspace_jax.geometry.numerics import inner_products

# With few dimensions, cones are too narrow for a cosine to tell apart, and differences are cheap.
_FEW_DIMENSIONS = 16
_PAIRS_PER_BLOCK = 2**22
_PROBES = 256  # Points from which the adaptive k estimates a mean distance.


class Spokes(NamedTuple):
    """Points as seen from a centroid. A point at the centroid has no direction, and is left out."""

    kept: np.ndarray
    axes: np.ndarray
    lengths: np.ndarray


def spokes(points: np.ndarray, centroid: np.ndarray) -> Spokes:
    offsets = points - centroid
    lengths = np.sqrt(np.einsum("ij,ij->i", offsets, offsets, dtype=np.float64))
    kept = np.flatnonzero(lengths > 1e-12)
    offsets, lengths = offsets if len(kept) == len(points) else offsets[kept], lengths[kept]
    offsets /= lengths[:, None].astype(np.float32)
    return Spokes(kept, offsets, lengths)


@jax.jit
def closeness(first: jax.Array, second: jax.Array) -> jax.Array:
    """For all pairs of unit vectors, cos θ; with few dimensions, cos θ − 1. It falls as θ grows."""
    if first.shape[1] <= _FEW_DIMENSIONS:
        return -jnp.sum((first[:, None] - second) ** 2, axis=-1) / 2
    return inner_products(first, second)


def edges_and_heights(
    own: Spokes, members: Spokes, k: int, deviations: float
) -> tuple[np.ndarray, np.ndarray]:
    """Each cone's least `closeness`, and its height over the `members` inside it.

    The members start with the cones' own points.
    """
    count = len(own.axes)
    centred = members.lengths - members.lengths.mean()
    powers = np.stack([np.ones_like(centred), centred, centred**2], axis=1)
    edges, moments = np.empty(count, np.float32), np.empty((count, 3))
    for span, near in _closeness_blocks(own.axes, members.axes):
        # The axis itself is the 0th nearest. The slack keeps points on the edge inside.
        edge = np.partition(near[:, :count], count - 1 - k, axis=1)[:, count - 1 - k]
        edges[span] = edge - (5e-7 * np.abs(edge) + 1e-13)
        inside = near >= edges[span, None]
        np.fill_diagonal(inside[:, span], True)
        moments[span] = inside @ powers
    mean, mean_square = (moments[:, 1:] / moments[:, :1]).T
    std = np.sqrt(np.maximum(mean_square - mean**2, 0))
    return edges, (members.lengths.mean() + mean + deviations * std).astype(np.float32)


def adaptive_k(axes: np.ndarray) -> float:
    """(n / 2) ζ times how much closer a class's axes lie than a uniform sample's."""
    count, dim = axes.shape
    if count < 2:
        return 1
    random = np.random.default_rng(0)
    # Seen from its own centroid, a uniform sample has the same directions whatever its range.
    uniform = random.random(axes.shape, np.float32)
    others = spokes(uniform, uniform.mean(axis=0)).axes
    ks = np.clip(np.linspace(1, count / 2, 10).round().astype(int), 1, len(others) - 1)
    ours, theirs = (_mean_distances(part, ks, random) for part in (axes, others))
    ratio = min(np.mean(ours / np.maximum(theirs, 1e-12)), 1)
    return count / 2 * ratio / (1 + max(0, math.log(count / dim)))


def _mean_distances(axes: np.ndarray, ks: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """The mean cosine distance to the k-th nearest other axis, for each k."""
    probes = axes[random.permutation(len(axes))[:_PROBES]]
    ranked = [np.sort(near)[:, -1 - ks] for _, near in _closeness_blocks(probes, axes)]
    of_equal_rows = 0 if axes.shape[1] <= _FEW_DIMENSIONS else 1
    return of_equal_rows - np.concatenate(ranked).mean(axis=0, dtype=float)


def _closeness_blocks(first: np.ndarray, second: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    columns = jax.device_put(blocks.padded(second, blocks.bucket(len(second), 64)))
    size = min(blocks.bucket(len(first), 64), blocks.bucket(_PAIRS_PER_BLOCK // len(columns)))
    for span in blocks.spans(len(first), size):
        near = np.asarray(closeness(blocks.padded(first[span], size), columns))
        yield span, near[: span.stop - span.start, : len(second)]
