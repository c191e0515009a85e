"""How well clusters agree with labels or with pairs."""

import math

import numpy as np
from sklearn.metrics import matthews_corrcoef

from hyperspace_jax import metrics
from hyperspace_jax.data.pairs import Pairs


def against_labels(clusters: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    each = (metrics.cluster_accuracy, metrics.nmi, metrics.ami, metrics.ari)
    return {metric.__name__: metric(clusters, labels) for metric in each}


def against_pairs(clusters: np.ndarray, pairs: Pairs) -> dict[str, float]:
    """`clusters` is that of each training example. A kind of pair that is absent has no metric."""
    if not len(pairs):
        return {}
    first, second = clusters[pairs.rows].T
    met = metrics.pairs_satisfied(first, second, pairs.linked)
    found = dict(zip(("linked_satisfied", "unlinked_satisfied"), met, strict=True))
    if pairs.has_both_kinds:
        # Either fraction alone is best at a useless extreme. Their mean favours too few clusters.
        found["pair_correlation"] = float(matthews_corrcoef(pairs.linked, first == second))
    return {name: value for name, value in found.items() if not math.isnan(value)}
