"""How well a k-NN classifier and a linear one read the classes from the embeddings."""

import warnings

import numpy as np

from hyperspace_jax import metrics
from hyperspace_jax.data.dataset import Split
from hyperspace_jax.evaluation.evaluator import MAX_CLASSES, EvalContext, Evaluator, Metrics

_NEIGHBORS = 10


class Probes(Evaluator):
    def on_split(self, context: EvalContext, split: Split) -> Metrics:
        if not (context.dataset.train and (train := context.train).is_labelled):
            return {}
        if not np.isin(split.labels, train.labels).all():
            message = "The probes are left out, since some test classes have no training example."
            warnings.warn(message, stacklevel=2)
            return {}
        # More neighbours than a class has examples would outvote it.
        k = min(_NEIGHBORS, int(np.median(np.unique(train.labels, return_counts=True)[1])))
        both = train.inputs, train.labels, split.inputs, split.labels
        found = {"knn_accuracy": metrics.knn_accuracy(*both, k=k, **context.distance)}
        if (predicted := context.probed(split)) is not None:
            return found | {"linear_probe_accuracy": float(np.mean(predicted == split.labels))}
        warnings.warn(f"The linear probe is left out above {MAX_CLASSES:,} classes.", stacklevel=2)
        return found


EVALUATOR = Probes
