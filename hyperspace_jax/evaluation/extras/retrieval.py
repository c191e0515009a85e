"""How well each example finds its class: in the gallery, or else among the others of its split."""

from typing import Any

import numpy as np

from hyperspace_jax import metrics
from hyperspace_jax.data.dataset import Split
from hyperspace_jax.evaluation.evaluator import EvalContext, Evaluator, Metrics

CURVATURE = "retrieval_curvature"
_MAX_QUERIES = 5_000


class Retrieval(Evaluator):
    def on_split(self, context: EvalContext, split: Split) -> Metrics:
        gallery = context.gallery if split is context.test else None
        found = retrieved(context.whole or split, gallery, **context.distance)
        return found | ({CURVATURE: context.distance["c"]} if "c" in context.distance else {})


def retrieved(queries: Split, gallery: Split | None = None, **distance: Any) -> Metrics:
    if not gallery and np.bincount(queries.labels).max() < 2:
        return {}
    found = metrics.retrieval(
        queries.inputs,
        queries.labels,
        gallery=(gallery.inputs, gallery.labels) if gallery else None,
        most_queries=_MAX_QUERIES,
        **distance,
    )
    return {name: value for name, value in found.items() if value or "queries" not in name}


EVALUATOR = Retrieval
