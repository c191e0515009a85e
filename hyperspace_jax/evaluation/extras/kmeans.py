"""How well k-means finds the classes, when it is told only their number."""

import warnings

import numpy as np

from hyperspace_jax import clustering
from hyperspace_jax.data.dataset import Split
from hyperspace_jax.evaluation import agreement
from hyperspace_jax.evaluation.evaluator import MOST_CLASSES, Evaluator, Metrics, Subject


class KMeans(Evaluator):
    def on_split(self, subject: Subject, split: Split) -> Metrics:
        if (count := len(np.unique(split.labels))) > MOST_CLASSES:
            warnings.warn(f"k-means is left out above {MOST_CLASSES:,} classes.", stacklevel=2)
            return {}
        # k-means has no form for the ball, so there it takes the tangent vectors.
        metric = "euclidean" if subject.metric == "poincare" else subject.metric
        found = clustering.fit(split.inputs, count, metric=metric)
        return agreement.against_labels(found.assign(split.inputs), split.labels)


EVALUATOR = KMeans
