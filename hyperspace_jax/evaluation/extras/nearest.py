"""Whether each example's nearest training example is of its class, which is precision@1."""

import numpy as np

from hyperspace_jax import metrics
from hyperspace_jax.data.dataset import Split
from hyperspace_jax.evaluation.evaluator import EvalContext, Evaluator, Metrics


class Nearest(Evaluator):
    def on_split(self, context: EvalContext, split: Split) -> Metrics:
        if not np.isin(split.labels, context.dataset.train.labels).all():
            return {}
        both = context.train.inputs, context.train.labels, split.inputs, split.labels
        return {"nearest_accuracy": metrics.knn_accuracy(*both, k=1, **context.distance)}


EVALUATOR = Nearest
