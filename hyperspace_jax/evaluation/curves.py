"""The curves of a run's training."""

import dataclasses
from collections.abc import Mapping, Sequence

from hyperspace_jax import plots
from hyperspace_jax.evaluation.evaluator import EvalContext, Evaluator, Plots


@dataclasses.dataclass
class Curves(Evaluator):
    history: Sequence[Mapping[str, float]]

    def plots(self, context: EvalContext, results: Mapping[str, float]) -> Plots:
        if any("loss" in record for record in self.history):
            yield "curves", plots.training_curves(self.history, title=context.name)
