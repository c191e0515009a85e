"""The curves of a run's training."""

import dataclasses
from collections.abc import Mapping, Sequence

from hyperspace_jax import plots
from hyperspace_jax.evaluation.evaluator import Evaluator, Plots, Subject


@dataclasses.dataclass
class Curves(Evaluator):
    history: Sequence[Mapping[str, float]]

    def plots(self, subject: Subject, results: Mapping[str, float]) -> Plots:
        yield "curves", plots.training_curves(self.history, title=subject.name)
