"""Terms that are added to any loss, by name."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any, cast

import jax
import jax.numpy as jnp
from flax import nnx

from hyperspace_jax.errors import UserError, suggest
from hyperspace_jax.models.task import Task
from hyperspace_jax.objectives import penalties
from hyperspace_jax.objectives.protocol import Batch
from hyperspace_jax.registry.limits import NotNegative
from hyperspace_jax.registry.parts import Choice, Part, Registry, described
from hyperspace_jax.registry.values import Option, parameters


class _Regularizers(Registry):
    def options_of(self, part: Any) -> dict[str, Option]:
        default = getattr(part, "weight", 1.0)
        return {"weight": Option(default, NotNegative)} | super().options_of(part)

    def parameters(self, part: Any) -> list[inspect.Parameter] | None:
        is_module = (
            inspect.isclass(part) and issubclass(part, nnx.Module) and "__call__" in dir(part)
        )
        return super().parameters(part) if is_module or not inspect.isclass(part) else None


REGULARIZERS = _Regularizers(
    "regularizer",
    {
        "center": penalties.Center,
        "hyp_cpcc": penalties.HypCPCC,
        "hyp_center": penalties.HypCenter,
        "l2_cpcc": penalties.L2CPCC,
        "orthogonal_projection": penalties.OrthogonalProjection,
    },
    2,
    "a function of (embeddings, labels), or an NNX module whose __init__ takes (task, rngs)",
)


def register_regularizer(name: str, regularizer: Part) -> Part:
    """Makes a term available in `config.regularizers`, as "NAME(weight=0.1)", and returns it.

    Args:
        name: Its name in configs and run folders. Registering it again replaces it.
        regularizer: A function `(embeddings, labels, **options)`, or an NNX module that is built as
            `cls(task, rngs, **options)` and called with a `Batch`. It gives a scalar, or a value
            per example. That is multiplied by `weight`, unless it has a parameter of that name
            itself.

    Returns:
        The part, unchanged.

    Examples:
        >>> _ = register_regularizer("short", lambda embeddings, labels: jnp.mean(embeddings**2))
    """
    return REGULARIZERS.register(name, regularizer)


# `tree_loss` names the papers' own choices of regularisers.


def none() -> list[Choice]:
    """The tree is only used to evaluate the run."""
    return []


def hypstructure(
    *,
    cpcc_weight: NotNegative = 1.0,
    center_weight: NotNegative = 0.01,
    leaves_only: bool = False,
    prototype: penalties.Prototype = "midpoint",
) -> list[Choice]:
    """α (1 − HypCPCC) + β HypCenter."""
    options = ("weight", cpcc_weight), ("leaves_only", leaves_only), ("prototype", prototype)
    center = Choice("center", penalties.HypCenter, (("weight", center_weight),))
    return [Choice("cpcc", penalties.HypCPCC, options), center]


def l2_cpcc(*, cpcc_weight: NotNegative = 1.0, leaves_only: bool = False) -> list[Choice]:
    """α (1 − ℓ2-CPCC), the Euclidean baseline."""
    return [
        Choice("cpcc", penalties.L2CPCC, (("weight", cpcc_weight), ("leaves_only", leaves_only)))
    ]


class _TreeLosses(Registry):
    def imported(self, name: str) -> Any:
        raise UserError(f'There is no tree_loss "{name}". {suggest(name, self.names())}')


TREE_LOSSES = _TreeLosses(
    "tree_loss", {t.__name__: t for t in (none, hypstructure, l2_cpcc)}, 0, ""
)


class Regularizers(nnx.Module):
    """A run's terms, with what they learn."""

    def __init__(self, chosen: Sequence[Choice], task: Task, rngs: nnx.Rngs) -> None:
        self.names, self.weights, self.terms = (
            tuple[str, ...](),
            tuple[float, ...](),
            nnx.List[Any](),
        )
        for choice in chosen:
            options = dict(choice.options)
            is_own = any(option.name == "weight" for option in parameters(choice.part))
            self.weights += (1.0 if is_own else options.pop("weight"),)
            repeated = f"_{len(self.names) + 1}" if choice.name in self.names else ""
            self.names += (choice.name + repeated,)
            if inspect.isclass(choice.part):
                self.terms.append(cast(Any, choice.part)(task, rngs, **options))
            else:
                self.terms.append(_Function(choice.part, tuple(options.items())))

    def added_to(self, base: jax.Array, batch: Batch) -> tuple[jax.Array, dict[str, jax.Array]]:
        """The whole loss, and its parts for the log."""
        total, logged = jnp.zeros(()), {"loss/base": base} if self.names else {}
        for name, weight, term in zip(self.names, self.weights, self.terms, strict=True):
            if batch.labels is None and getattr(term, "needs_labels", False):
                raise UserError(f'The regularizer "{name}" needs labels, and this run has none.')
            value = term(batch)
            logged |= term.logs(batch) if hasattr(term, "logs") else {}
            if getattr(value, "shape", None) not in ((), batch.embeddings.shape[:1]):
                raise UserError(
                    f'The regularizer "{name}" returned {described(value)}. Return a scalar, or '
                    "one value per example."
                )
            logged[f"loss/{name}"] = jnp.mean(value)
            total += weight * logged[f"loss/{name}"]
        return base + total, logged


class _Function(nnx.Module):
    def __init__(self, function: Callable[..., Any], options: tuple[tuple[str, Any], ...]) -> None:
        self.function, self.options = nnx.static(function), options

    def __call__(self, batch: Batch) -> Any:
        return self.function(batch.embeddings, batch.labels, **dict(self.options))
