"""How well clusters agree with labels, or with pairs."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import linear_sum_assignment
from sklearn import metrics

from hyperspace_jax.metrics.checks import aligned


def cluster_accuracy(clusters: ArrayLike, labels: ArrayLike) -> float:
    """ACC: the accuracy under the best one-to-one match of clusters to labels.

    Examples of a cluster that is left without a label count as wrong.

    Example:
        >>> cluster_accuracy([7, 7, 2, 2], ["cat", "cat", "cat", "dog"])
        0.75
    """
    counts = metrics.cluster.contingency_matrix(*aligned(clusters, labels))
    return float(counts[linear_sum_assignment(counts, maximize=True)].sum() / counts.sum())


def nmi(clusters: ArrayLike, labels: ArrayLike) -> float:
    """Mutual information over the arithmetic mean of the two entropies."""
    return float(metrics.normalized_mutual_info_score(*aligned(clusters, labels)))


def ari(clusters: ArrayLike, labels: ArrayLike) -> float:
    """The adjusted Rand index: 1 for the same partition, and near 0 for a random one."""
    return float(metrics.adjusted_rand_score(*aligned(clusters, labels)))


def pairs_satisfied(first: ArrayLike, second: ArrayLike, linked: ArrayLike) -> tuple[float, float]:
    """The fraction of linked pairs that are together, and that of unlinked pairs that are apart.

    Args:
        first: `[pairs]`, the cluster of each pair's first example.
        second: `[pairs]`, that of its second example.
        linked: `[pairs]`. The fraction of a kind that has no pair is NaN.

    Example:
        >>> pairs_satisfied([0, 0, 1], [0, 1, 2], [True, True, False])
        (0.5, 1.0)
    """
    first, second = aligned(first, second)
    _, linked = aligned(first, np.asarray(linked, bool))
    satisfied = (first == second) == linked
    kinds = satisfied[linked], satisfied[~linked]
    together, apart = (float(kind.mean()) if len(kind) else np.nan for kind in kinds)
    return together, apart
