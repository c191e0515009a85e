"""Recall@k and MAP@R, with each example as a query against the others."""

import numpy as np

from hyperspace_jax import metrics
from hyperspace_jax.data.dataset import Split
from hyperspace_jax.evaluation.evaluator import Evaluator, Metrics, Subject

_MOST_QUERIES = 5_000


class Retrieval(Evaluator):
    def on_split(self, subject: Subject, split: Split) -> Metrics:
        searched = subject.whole or split
        if np.bincount(searched.labels).max() < 2:
            return {}
        labelled = searched.inputs, searched.labels
        return metrics.retrieval(*labelled, metric=subject.metric, most_queries=_MOST_QUERIES)


EVALUATOR = Retrieval
