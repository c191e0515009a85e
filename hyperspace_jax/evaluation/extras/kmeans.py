"""How well k-means finds the classes, when it is told only their number."""

import warnings

import numpy as np

from hyperspace_jax import clustering
from hyperspace_jax.data.dataset import Split
from hyperspace_jax.evaluation import agreement
from hyperspace_jax.evaluation.evaluator import MAX_CLASSES, EvalContext, Evaluator, Metrics


class KMeans(Evaluator):
    def on_split(self, context: EvalContext, split: Split) -> Metrics:
        if (count := len(np.unique(split.labels))) > MAX_CLASSES:
            warnings.warn(f"k-means is left out above {MAX_CLASSES:,} classes.", stacklevel=2)
            return {}
        # k-means has no form for the ball, so there it takes the tangent vectors.
        metric = "cosine" if context.metric == "cosine" else "euclidean"
        found = clustering.fit(split.inputs, count, metric=metric)
        return agreement.against_labels(found.assign(split.inputs), split.labels)


EVALUATOR = KMeans
