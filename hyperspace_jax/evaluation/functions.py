"""Makes an evaluator of a user's function."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from hyperspace_jax.data.dataset import Dataset, Split
from hyperspace_jax.errors import UserError
from hyperspace_jax.evaluation.evaluator import EvalContext, Evaluator, Metrics
from hyperspace_jax.registry import Choice, described, values

_ARRAYS = ("embeddings", "labels", "predictions", "probabilities")


def arguments_of(function: Any) -> dict[str, str] | None:
    """The array that each parameter gets, or None if that is not plain."""
    named = values.parameters(function) if callable(function) else []
    wanted = {p.name: p.name for p in named if p.name in _ARRAYS}
    leading = [p for p in named[:2] if p.kind is not p.KEYWORD_ONLY]
    if wanted and all(p.name in wanted or p.default not in (p.empty, None) for p in leading):
        return wanted
    first = {p.name: array for p, array in zip(leading, _ARRAYS, strict=False)}
    is_plain = len(first) == 2 and all(wanted.get(n, array) == array for n, array in first.items())
    return first | wanted if is_plain else None


@dataclasses.dataclass
class Function(Evaluator):
    function: Choice
    name: str
    needs_labels = False

    def on_split(self, context: EvalContext, split: Split) -> Metrics:
        def array(kind: str) -> Any:
            if kind == "embeddings":
                return np.array(split.inputs)  # A copy, which the function may change.
            if kind == "labels":
                return (
                    context.dataset.all_classes.decode(split.labels) if split.is_labelled else None
                )
            predictor = context.predictor
            return (predictor.predict if kind == "predictions" else predictor.probabilities)(
                split.inputs
            )

        return self.on_arrays(array)

    def on_arrays(self, array: Callable[[str], Any]) -> Metrics:
        """`array` makes each of those that the function asks for."""
        given = {name: array(kind) for name, kind in self._wanted.items()}
        leading = [p for p in values.parameters(self.function.part) if p.kind is p.POSITIONAL_ONLY]
        found = self.function(*(given.pop(p.name) for p in leading if p.name in given), **given)
        wrong = None if isinstance(found, Mapping) else described(found)
        for name, value in {} if wrong else found.items():
            if np.ndim(value) or np.asarray(value).dtype.kind not in "biufV":
                wrong = f'{described(value)} for "{name}"'
            elif not isinstance(name, str) or name.startswith(("val/", "ood/")):
                wrong = f"the name {name!r}"
        if wrong:
            raise UserError(
                f'The evaluator "{self.name}" returned {wrong}. Return a dict of single numbers, '
                "under names that start with neither val/ nor ood/."
            )
        return {name: float(value) for name, value in found.items()}

    def validate(self, dataset: Dataset, dim: int) -> None:
        if not (dataset.val or dataset.test):
            raise UserError(
                f'The evaluator "{self.name}" has no effect, since the data has neither validation '
                "nor test examples. Add some, or leave it out."
            )

    def require(self, *offered: str, reason: str) -> None:
        """Refuses a function that asks for more than embeddings, labels and what is `offered`."""
        for kind in set(self._wanted.values()) - {*_ARRAYS[:2], *offered}:
            raise UserError(
                f'The evaluator "{self.name}" asks for {kind}, but {reason}. Leave it out.'
            )

    @property
    def _wanted(self) -> dict[str, str]:
        return arguments_of(self.function.part) or {}
