"""Retrieval by the network before training, which shows whether training has helped."""

import dataclasses
from collections.abc import Callable

from hyperspace_jax.evaluation.evaluator import EvalContext, Evaluator, Metrics
from hyperspace_jax.evaluation.extras.retrieval import Retrieval
from hyperspace_jax.models.encoder import Encoder
from hyperspace_jax.training.selection import VALIDATION

UNTRAINED = "untrained/"
_SHOWN = ("map@r", "recall@1")


@dataclasses.dataclass
class Untrained(Evaluator):
    encoder: Callable[[], Encoder]

    def metrics(self, context: EvalContext) -> Metrics:
        """On the test split, or else on the validation split."""
        assert context.network is not None
        network = dataclasses.replace(context.network, encoder=self.encoder())
        dataset, reports_validation = context.dataset, context.dataset.test is None
        before = dataclasses.replace(
            context, network=network, reports_validation=reports_validation
        )
        split, found = VALIDATION * (dataset.test is None), Retrieval().metrics(before)
        return {f"{split}{UNTRAINED}{n}": found[split + n] for n in _SHOWN if split + n in found}
