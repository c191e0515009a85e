"""How well each example finds its class: in the gallery, or else among the others of its split."""

from typing import Any

import numpy as np

from hyperspace_jax import metrics
from hyperspace_jax.data.dataset import Split
from hyperspace_jax.evaluation.evaluator import EvalContext, Evaluator, Metrics

CURVATURE = "retrieval_curvature"


class Retrieval(Evaluator):
    def on_split(self, context: EvalContext, split: Split) -> Metrics:
        gallery = context.gallery if split is context.test else None
        queries, train = context.whole or split, context.dataset.train
        if not (gallery or has_matches(queries)) and np.isin(queries.labels, train.labels).any():
            gallery = context.train  # Small classes have only one held-out example each.
        found = retrieved(queries, gallery, **context.distance)
        return found | ({CURVATURE: context.distance["c"]} if "c" in context.distance else {})


def has_matches(split: Split) -> bool:
    return bool(np.bincount(split.labels).max() > 1)


def retrieved(queries: Split, gallery: Split | None = None, **options: Any) -> Metrics:
    if not (gallery or has_matches(queries)):
        return {}
    found = metrics.retrieval(
        queries.inputs,
        queries.labels,
        gallery=(gallery.inputs, gallery.labels) if gallery else None,
        **options,
    )
    return {name: value for name, value in found.items() if value or "queries" not in name}


EVALUATOR = Retrieval
