"""How well clusters agree with labels, or with pairs."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import linear_sum_assignment
from scipy.special import entr, gammaln
from sklearn import metrics

from hyperspace_jax.metrics.checks import aligned, as_column, as_flags


def cluster_accuracy(clusters: ArrayLike, labels: ArrayLike) -> float:
    """ACC: the accuracy under the best one-to-one match of clusters to labels.

    Examples of a cluster that is left without a label count as wrong.

    Args:
        clusters: `[examples]`, each example's cluster.
        labels: `[examples]` of any type.

    Returns:
        A fraction from 0 to 1.

    Examples:
        >>> cluster_accuracy([7, 7, 2, 2], ["cat", "cat", "cat", "dog"])
        0.75
    """
    counts = metrics.cluster.contingency_matrix(*aligned(clusters, as_column(labels, "labels")))
    return float(counts[linear_sum_assignment(counts, maximize=True)].sum() / counts.sum())


def nmi(clusters: ArrayLike, labels: ArrayLike) -> float:
    """Mutual information over the arithmetic mean of the two entropies.

    Args:
        clusters: `[examples]`, each example's cluster.
        labels: `[examples]` of any type.

    Returns:
        A number from 0 to 1.

    Examples:
        >>> round(float(nmi([0, 0, 1, 1], ["b", "b", "a", "a"])), 4)
        1.0
    """
    return float(
        metrics.normalized_mutual_info_score(*aligned(clusters, as_column(labels, "labels")))
    )


def ami(clusters: ArrayLike, labels: ArrayLike) -> float:
    """`nmi` adjusted for chance (Vinh et al., JMLR 2010), so that more clusters earn nothing.

    It is 1 for the same partition, and near 0 for a random one.

    Args:
        clusters: `[examples]`, each example's cluster.
        labels: `[examples]` of any type.

    Returns:
        At most 1.

    Examples:
        >>> round(float(ami([0, 0, 1, 1], ["b", "b", "a", "a"])), 4)
        1.0
    """
    counts = metrics.cluster.contingency_matrix(
        *aligned(clusters, as_column(labels, "labels")), sparse=True
    )
    if counts.nnz == min(counts.shape) == max(counts.shape):
        return 1.0  # With one cluster, or one per example, the formula would give 0 / 0.
    sizes = [np.ravel(counts.sum(axis=axis)) for axis in (0, 1)]
    entropy = sum(entr(each / each.sum()).sum() for each in sizes) / 2
    found = metrics.mutual_info_score(None, None, contingency=counts)
    by_chance = _expected_information(*sizes)
    return float((found - by_chance) / (entropy - by_chance))


def _expected_information(first: np.ndarray, second: np.ndarray) -> float:
    """The mean mutual information of random partitions into groups of these sizes.

    scikit-learn visits every pair of groups, which takes minutes for thousands. Groups of one size
    add the same, and n examples allow fewer than √(2n) sizes.
    """
    total = int(first.sum())
    log_factorials = gammaln(np.arange(total + 1) + 1)

    def log_choices(n: ArrayLike, k: ArrayLike) -> np.ndarray:
        n, k = np.asarray(n), np.asarray(k)
        return log_factorials[n] - log_factorials[k] - log_factorials[n - k]

    sizes, repeats = np.unique(second, return_counts=True)
    expected = 0.0
    for a, times in zip(*np.unique(first, return_counts=True), strict=True):
        # An overlap is hypergeometric. By Bernstein's bound, it strays farther with odds of 1e-19.
        means = a * sizes / total
        reach = 10 * np.sqrt(means) + 30
        low = np.maximum(np.maximum(a + sizes - total, 1), (means - reach).astype(int))
        high = np.minimum(np.minimum(a, sizes), (means + reach).astype(int))
        at, steps = np.nonzero(np.arange((high - low).max() + 1) <= (high - low)[:, None])
        b, shared = sizes[at], low[at] + steps
        log_odds = log_choices(a, shared) + log_choices(total - a, b - shared)
        odds = np.exp(log_odds - log_choices(total, b))
        expected += times * np.sum(repeats[at] * odds * shared * np.log(shared / means[at]))
    return expected / total


def ari(clusters: ArrayLike, labels: ArrayLike) -> float:
    """The adjusted Rand index: 1 for the same partition, and near 0 for a random one.

    Args:
        clusters: `[examples]`, each example's cluster.
        labels: `[examples]` of any type.

    Returns:
        At most 1.

    Examples:
        >>> round(float(ari([0, 0, 1, 1], ["b", "b", "a", "a"])), 4)
        1.0
    """
    return float(metrics.adjusted_rand_score(*aligned(clusters, as_column(labels, "labels"))))


def pairs_satisfied(first: ArrayLike, second: ArrayLike, linked: ArrayLike) -> tuple[float, float]:
    """The fraction of linked pairs that are together, and that of unlinked pairs that are apart.

    Args:
        first: `[pairs]`, the cluster of each pair's first example.
        second: `[pairs]`, that of its second example.
        linked: `[pairs]`. The fraction of a kind that has no pair is NaN.

    Returns:
        The two fractions.

    Examples:
        >>> pairs_satisfied([0, 0, 1], [0, 1, 2], [True, True, False])
        (0.5, 1.0)
    """
    first, second = aligned(first, second)
    _, linked = aligned(first, as_flags(linked, "linked"))
    satisfied = (first == second) == linked
    kinds = satisfied[linked], satisfied[~linked]
    together, apart = (float(kind.mean()) if len(kind) else np.nan for kind in kinds)
    return together, apart
