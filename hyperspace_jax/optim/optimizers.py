"""Optimisers by name: two of ours, Optax's, and users'."""

from __future__ import annotations

import inspect
from typing import Any

import optax

from hyperspace_jax.errors import UserError
from hyperspace_jax.registry.limits import BelowOne, Positive
from hyperspace_jax.registry.parts import Part, Registry

# An optimiser that has these parameters gets the run's weight decay through them.
DECAYS = ("weight_decay", "weight_decay_rate", "adam_weight_decay")
MASKS = ("weight_decay_mask", "mask")
# The rate grows as this power of the batch (Goyal et al., 2017; Malladi et al., 2022).
RATE_POWERS = {"adamw": 0.5, "adam": 0.5, "rmsprop": 0.5, "sgd": 1.0}
_UNFIT = {
    "lbfgs": "needs the whole data at each step",
    "rprop": "needs the whole data at each step",
    "dpsgd": "needs a gradient per example",
    "optimistic_adam": "takes no schedule, as optimistic_adam_v2 does",
    "sophia": "needs the loss's Hessian",
    "schedule_free_adamw": "is evaluated at other weights than it trains",
    "schedule_free_sgd": "is evaluated at other weights than it trains",
}


# Checkpoints store the state of these two under the names of their links.
def sgd(
    learning_rate: optax.Schedule, *, momentum: BelowOne = 0.9, nesterov: bool = False
) -> optax.GradientTransformation:
    """SGD with momentum."""
    rate = optax.scale_by_learning_rate(learning_rate)
    return optax.named_chain(("momentum", optax.trace(momentum, nesterov)), ("rate", rate))


def adamw(
    learning_rate: optax.Schedule,
    *,
    b1: BelowOne = 0.9,
    b2: BelowOne = 0.999,
    eps: Positive = 1e-8,
    weight_decay: float = 0.0,
    mask: Any = None,
) -> optax.GradientTransformation:
    """Adam with decoupled weight decay."""
    return optax.named_chain(
        ("adam", optax.scale_by_adam(b1, b2, eps)),
        ("decay", optax.add_decayed_weights(weight_decay, mask)),
        ("rate", optax.scale_by_learning_rate(learning_rate)),
    )


def sm3(
    learning_rate: optax.Schedule, *, momentum: BelowOne = 0.9, eps: Positive = 1e-8
) -> optax.GradientTransformation:
    """Optax's, which takes no schedule itself."""
    return optax.chain(optax.sm3(1.0, momentum, eps), optax.scale_by_schedule(learning_rate))


def _of_optax() -> dict[str, Any]:
    found = {name: part for home in (optax.contrib, optax) for name, part in vars(home).items()}
    return {
        name: part
        for name, part in sorted(found.items())
        if inspect.isfunction(part)
        and next(iter(inspect.signature(part).parameters), None) == "learning_rate"
        and not (name.startswith(("_", "scale_by")) or name in _UNFIT)
    }


class _Optimizers(Registry):
    def parameters(self, part: Any) -> list[inspect.Parameter] | None:
        found = super().parameters(part)
        return found and [option for option in found if option.name not in DECAYS + MASKS]

    def imported(self, name: str) -> Any:
        if name in _UNFIT:
            raise UserError(f'The optimizer "{name}" {_UNFIT[name]}. Choose another.')
        return super().imported(name)


_OURS = {"adamw": adamw, "sgd": sgd, "sm3": sm3}
OPTIMIZERS = _Optimizers(
    "optimizer", _OURS | _of_optax() | _OURS, 1, "a function of (learning_rate)"
)


def register_optimizer(name: str, make: Part) -> Part:
    """Makes an optimiser available as `config.optimizer.name = name`, and returns it.

    Args:
        name: Its name in configs and run folders. Registering it again replaces it.
        make: `(learning_rate, **options) -> optax.GradientTransformation`. The rate is an Optax
            schedule. A parameter called `weight_decay` gets `optimizer.weight_decay`; without one,
            the decay joins the gradient. Further parameters become config options.

    Returns:
        The part, unchanged.

    Examples:
        >>> import optax
        >>> _ = register_optimizer("plain", lambda learning_rate: optax.sgd(learning_rate))
    """
    return OPTIMIZERS.register(name, make)
