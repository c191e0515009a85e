"""The eigenvalues that HypStructure's Theorem 5.1 speaks of."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from hyperspace_jax.geometry import sphere
from hyperspace_jax.geometry.numerics import checked_rows
from hyperspace_jax.trees import LabelTree, layout

# Eigenvalues below this fraction of the largest are float32's rounding error.
_NOISE = 1e-12


def spectrum(embeddings: ArrayLike, *, normalize: bool = True) -> np.ndarray:
    """The `min(examples, dim)` largest eigenvalues of K = Z Zᵀ, falling. They are taken from ZᵀZ.

    Args:
        embeddings: Z, `[examples, dim]`.
        normalize: Whether to scale embeddings to length 1 first, as the theorem assumes.

    Returns:
        `[min(examples, dim)]` eigenvalues.

    Examples:
        >>> [round(x, 4) for x in spectrum([[1, 0], [1, 0], [0, 1]]).tolist()]
        [2.0, 1.0]
    """
    x = checked_rows(embeddings, "embeddings")
    z = np.asarray(sphere.normalize(x) if normalize else x, np.float64)
    return np.maximum(np.linalg.eigvalsh(z.T @ z)[::-1][: len(z)], 0)


def spectrum_gaps(eigenvalues: ArrayLike, tree: LabelTree) -> dict[int, tuple[int, float]]:
    """Where the theorem expects the spectrum to drop, and by what factor it does.

    The g groups at one depth of the tree span g directions, or g − 1 if they balance about the
    origin. Of those two places, the one with the larger drop is taken.

    Args:
        eigenvalues: From `metrics.spectrum`.
        tree: The label tree.

    Returns:
        By depth, the number of eigenvalues before the gap and the ratio of those on its two
        sides. A depth with more groups than there are eigenvalues is left out.

    Examples:
        >>> paths = ["pet/cat", "pet/dog", "wild/owl"]
        >>> tree = hx.LabelTree.from_paths(paths, ["cat", "dog", "owl"])
        >>> spectrum_gaps(np.array([9.0, 8.0, 2.0, 1.0]), tree)[1]
        (2, 4.0)
    """
    values = np.asarray(eigenvalues, float)
    values = np.maximum(values, _NOISE * values.max(initial=np.finfo(np.float32).tiny))
    gaps = {}
    for depth in range(1, layout.depth_of(tree) + 1):
        groups = len(np.unique(layout.groups_at(tree, depth)))
        if 1 < groups <= len(values):
            places = range(groups - 1, min(groups + 1, len(values)))
            ratio, place = max((values[at - 1] / values[at], at) for at in places)
            gaps[depth] = (place, float(ratio))
    return gaps
