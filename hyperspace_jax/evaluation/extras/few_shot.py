"""Few-shot accuracy, in episodes of a split's own classes."""

import dataclasses

import numpy as np

from hyperspace_jax import metrics
from hyperspace_jax.data.dataset import Dataset, Split
from hyperspace_jax.errors import require
from hyperspace_jax.evaluation.evaluator import EvalContext, Evaluator, Metrics
from hyperspace_jax.registry.limits import Count


@dataclasses.dataclass(kw_only=True)
class FewShot(Evaluator):
    ways: Count = 20
    shots: Count = 1
    queries: Count = 5
    episodes: Count = 1000

    def validate(self, dataset: Dataset, dim: int) -> None:
        if (split := dataset.test or dataset.val) and split.is_labelled:
            count, each = self._classes_in(split), self.shots + self.queries
            wanted = f"from 2 to the {count} evaluated classes that have {each} examples"
            require(2 <= self.ways <= count, "few_shot's ways", self.ways, wanted)

    def on_split(self, context: EvalContext, split: Split) -> Metrics:
        if split is context.val and self._classes_in(split) < self.ways:
            return {}
        metric = "cosine" if context.metric == "cosine" else "euclidean"  # Or of tangent vectors.
        found = metrics.few_shot(split.inputs, split.labels, metric=metric, **vars(self))
        name = f"few_shot/{self.ways}_way_{self.shots}_shot/accuracy"
        return {name: found["accuracy"], f"{name}_interval": found["interval"]}

    def _classes_in(self, split: Split) -> int:
        return int(np.sum(np.bincount(split.labels) >= self.shots + self.queries))


EVALUATOR = FewShot
