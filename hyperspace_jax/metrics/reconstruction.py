"""How well distances alone find each node's ancestors (Nickel and Kiela, 2017). Internal."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

_MAX_DISTANCES = 2**23  # At once.
_SLACK = 1e-14  # More than the relative error of a short float64 product.


class _Comparison(NamedTuple):
    """`left @ right.T` is at most `exact`, which grows with the distance and does not cancel."""

    left: np.ndarray
    right: np.ndarray
    exact: Callable[[int, np.ndarray], np.ndarray]


def ranked_ancestors(
    embeddings: np.ndarray, sought: sparse.csr_array, ancestors: sparse.csr_array, metric: str
) -> dict[str, float]:
    """Ranks each `sought` ancestor of a node among the other nodes that are not its `ancestors`.

    Both are `[nodes, nodes]`. A tie counts against the ancestor.

    Returns:
        "mean_rank" over the sought pairs, and "map" over the nodes that have any.
    """
    points = np.asarray(embeddings, float)
    left, right, exact = _in_ball(points) if metric == "poincare" else _in_flat_space(points)
    nodes = np.flatnonzero(np.diff(sought.indptr))
    rank_sum = precision_sum = 0.0
    for block in np.array_split(nodes, -(-len(nodes) * len(points) // _MAX_DISTANCES)):
        for node, bounds in zip(block, left[block] @ right.T, strict=True):
            own = np.sort(exact(node, _row(sought, node)))
            bounds[node] = bounds[_row(ancestors, node)] = np.inf
            rivals = np.sort(exact(node, np.flatnonzero(bounds <= own[-1])))
            nearer, found = np.searchsorted(rivals, own, "right"), np.arange(1, len(own) + 1)
            rank_sum += np.sum(nearer + 1)
            precision_sum += np.mean(found / (found + nearer))
    return {"map": float(precision_sum / len(nodes)), "mean_rank": float(rank_sum / sought.nnz)}


def _row(matrix: sparse.csr_array, node: int) -> np.ndarray:
    return matrix.indices[matrix.indptr[node] : matrix.indptr[node + 1]]


def _in_ball(tangents: np.ndarray) -> _Comparison:
    """By cosh d, at c = 1."""
    lengths = np.linalg.norm(tangents, axis=1)
    directions = tangents / np.where(lengths > 0, lengths, 1)[:, None]
    sinh, cosh = np.sinh(2 * lengths), np.cosh(2 * lengths)

    def exact(node: int, others: np.ndarray) -> np.ndarray:
        chords = np.sum((directions[others] - directions[node]) ** 2, axis=1)
        radial = np.cosh(2 * (lengths[others] - lengths[node]))
        return radial + sinh[node] * sinh[others] * chords / 2

    space = sinh[:, None] * directions
    return _Comparison(np.c_[cosh * (1 - _SLACK), space], np.c_[cosh, -space], exact)


def _in_flat_space(points: np.ndarray) -> _Comparison:
    """By d²."""
    squares, ones = np.sum(points**2, axis=1) * (1 - _SLACK), np.ones(len(points))

    def exact(node: int, others: np.ndarray) -> np.ndarray:
        return np.sum((points[others] - points[node]) ** 2, axis=1)

    return _Comparison(np.c_[squares, ones, points], np.c_[ones, squares, -2 * points], exact)
