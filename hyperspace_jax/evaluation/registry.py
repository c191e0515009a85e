"""The evaluators that are asked for by name: those in `extras/`, and users' functions."""

from __future__ import annotations

import importlib
import inspect
import pkgutil
from typing import Any

from hyperspace_jax.evaluation import extras
from hyperspace_jax.evaluation.evaluator import Evaluator
from hyperspace_jax.evaluation.functions import Function, arguments_of
from hyperspace_jax.registry import values
from hyperspace_jax.registry.parts import Choice, Part, Registry


class _Evaluators(Registry):
    def parameters(self, part: Any) -> list[inspect.Parameter] | None:
        if inspect.isclass(part):
            return values.parameters(part) if issubclass(part, Evaluator) else None
        wanted = arguments_of(part)
        return (
            None if wanted is None else [p for p in values.parameters(part) if p.name not in wanted]
        )


EVALUATORS = _Evaluators(
    "evaluator",
    {
        module.name: importlib.import_module(f"{extras.__name__}.{module.name}").EVALUATOR
        for module in pkgutil.iter_modules(extras.__path__)
    },
    2,
    "a function of (embeddings, labels), or of any of embeddings, labels, predictions and "
    "probabilities by those names, that returns numbers by name",
)


def register_evaluator(name: str, evaluator: Part) -> Part:
    """Makes metrics available in `config.evaluation.extra` and `evaluate`, and returns it.

    Args:
        name: Its name there, with any options as in "NAME(k=5)". Registering it again replaces it.
        evaluator: Gives `{metric: number}`, for the test and the validation split. Its parameters
            ask by name for any of the NumPy arrays `embeddings`, `labels`, `predictions` and
            `probabilities`. Two with other names get the first two. Labels and predictions are as
            the labels were given. Further parameters are options.

    Returns:
        The part, unchanged.

    Examples:
        >>> def norms(embeddings, labels):
        ...     return {"mean_norm": np.linalg.norm(embeddings, axis=1).mean()}
        >>> _ = register_evaluator("norms", norms)
    """
    return EVALUATORS.register(name, evaluator)


def build(choice: Choice, name: str) -> Evaluator:
    return choice() if inspect.isclass(choice.part) else Function(choice, "".join(name.split()))
