"""Optimisers by name, with the clipping, decay and schedule that all of them take."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import optax
from jax.typing import ArrayLike

from hyperspace_jax.optim.schedules import make_schedule
from hyperspace_jax.registry import Choice, Registry
from hyperspace_jax.registry.limits import BelowOne, Positive

# Named parts, since checkpoints store the optimiser's state under these names.
Chain = list[tuple[str, optax.GradientTransformation]]


def sgd(
    decay: optax.GradientTransformation, *, momentum: BelowOne = 0.9, nesterov: bool = False
) -> Chain:
    """SGD with momentum. Weight decay joins the gradient, as in PyTorch."""
    return [("decay", decay), ("momentum", optax.trace(momentum, nesterov))]


def adamw(
    decay: optax.GradientTransformation,
    *,
    b1: BelowOne = 0.9,
    b2: BelowOne = 0.999,
    eps: Positive = 1e-8,
) -> Chain:
    """Adam with decoupled weight decay."""
    return [("adam", optax.scale_by_adam(b1, b2, eps)), ("decay", decay)]


OPTIMIZERS = Registry("optimizer", {"adamw": adamw, "sgd": sgd}, 1, "built in")
# The rate grows as this power of the batch (Goyal et al., 2017; Malladi et al., 2022).
RATE_POWERS = {"adamw": 0.5, "sgd": 1.0}


def make_optimizer(
    chain: Callable[[optax.GradientTransformation], Chain],
    schedule: optax.Schedule,
    *,
    weight_decay: float,
    clip_norm: float | None,
) -> optax.GradientTransformation:
    clip = [] if clip_norm is None else [("clip", optax.clip_by_global_norm(clip_norm))]
    decay = optax.add_decayed_weights(weight_decay, mask=_is_matrix)
    return optax.named_chain(*clip, *chain(decay), ("rate", optax.scale_by_learning_rate(schedule)))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Descent:
    """An optimiser with its schedule. The peak rate stays open, so that a program serves any."""

    optimizer: Choice
    schedule: Choice
    steps: int = 1
    warmup_fraction: float
    weight_decay: float
    clip_norm: float | None

    def at(self, peak: ArrayLike) -> tuple[optax.GradientTransformation, optax.Schedule]:
        schedule = make_schedule(
            self.schedule, peak=peak, steps=self.steps, warmup_fraction=self.warmup_fraction
        )
        return make_optimizer(
            self.optimizer, schedule, weight_decay=self.weight_decay, clip_norm=self.clip_norm
        ), schedule


def _is_matrix(params: Any) -> Any:
    return jax.tree.map(lambda array: array.ndim >= 2, params)
