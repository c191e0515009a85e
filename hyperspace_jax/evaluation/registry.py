"""The evaluators that are asked for by name: those in `extras/`, and users' functions."""

from __future__ import annotations

import dataclasses
import importlib
import inspect
import pkgutil
from collections.abc import Mapping
from typing import Any

import numpy as np

from hyperspace_jax.data.dataset import Dataset, Split
from hyperspace_jax.errors import UserError
from hyperspace_jax.evaluation import extras
from hyperspace_jax.evaluation.evaluator import EvalContext, Evaluator, Metrics
from hyperspace_jax.registry import values
from hyperspace_jax.registry.parts import Choice, Part, Registry, described


class _Evaluators(Registry):
    def parameters(self, part: Any) -> list[inspect.Parameter] | None:
        if inspect.isclass(part):
            return values.parameters(part) if issubclass(part, Evaluator) else None
        return super().parameters(part)


EVALUATORS = _Evaluators(
    "evaluator",
    {
        module.name: importlib.import_module(f"{extras.__name__}.{module.name}").EVALUATOR
        for module in pkgutil.iter_modules(extras.__path__)
    },
    2,
    "a function of (embeddings, labels) that returns numbers by name",
)


def register_evaluator(name: str, evaluator: Part) -> Part:
    """Makes metrics available in `config.evaluation.extra` and `evaluate`, and returns it.

    Args:
        name: Its name there, with any options as in "NAME(k=5)". Registering it again replaces it.
        evaluator: `(embeddings, labels, **options) -> {metric: number}`. It gets NumPy arrays, with
            the labels as they were given or else None, for the test and the validation split.

    Returns:
        The part, unchanged.

    Examples:
        >>> def norms(embeddings, labels):
        ...     return {"mean_norm": np.linalg.norm(embeddings, axis=1).mean()}
        >>> _ = register_evaluator("norms", norms)
    """
    return EVALUATORS.register(name, evaluator)


def build(spec: str) -> Evaluator:
    choice = EVALUATORS.choose(spec)
    return choice() if inspect.isclass(choice.part) else Function(choice, "".join(spec.split()))


@dataclasses.dataclass
class Function(Evaluator):
    """A user's function."""

    function: Choice
    name: str
    needs_labels = False

    def on_split(self, context: EvalContext, split: Split) -> Metrics:
        labels = context.dataset.all_classes.decode(split.labels) if split.is_labelled else None
        found = self.function(np.array(split.inputs), labels)  # A copy, which it may change.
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
        if not (split := dataset.val or dataset.test):
            raise UserError(
                f'The evaluator "{self.name}" has no effect, since the data has neither validation '
                "nor test examples. Add some, or leave it out."
            )
        points = np.random.default_rng(0).standard_normal((len(split), dim), np.float32)
        self.on_split(EvalContext(dataset), Split(points, split.labels))
