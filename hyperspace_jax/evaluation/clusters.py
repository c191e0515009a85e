"""The metrics of a clustering, against labels or against pairs."""

import math

import numpy as np
from sklearn.metrics import matthews_corrcoef

from hyperspace_jax import metrics
from hyperspace_jax.data.pairs import Pairs


def against_labels(clusters: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    judges = (metrics.cluster_accuracy, metrics.nmi, metrics.ari)
    return {judge.__name__: judge(clusters, labels) for judge in judges}


def against_pairs(clusters: np.ndarray, pairs: Pairs) -> dict[str, float]:
    """`clusters` is that of each training example. A kind of pair that is absent has no metric."""
    if not len(pairs):
        return {}
    first, second = clusters[pairs.rows].T
    shares = metrics.pairs_satisfied(first, second, pairs.linked)
    figures = dict(zip(("linked_satisfied", "unlinked_satisfied"), shares, strict=True))
    if pairs.has_both_kinds:
        # Either share alone is best at a useless extreme, and their mean favours too few clusters.
        figures["pair_correlation"] = float(matthews_corrcoef(pairs.linked, first == second))
    return {name: value for name, value in figures.items() if not math.isnan(value)}
