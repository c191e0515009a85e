"""Optimisers and learning-rate schedules, by name."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from hyperspace_jax.errors import require

# Named parts, since checkpoints store the optimiser's state under these names.
Chain = list[tuple[str, optax.GradientTransformation]]


def sgd(
    decay: optax.GradientTransformation, *, momentum: float = 0.9, nesterov: bool = False
) -> Chain:
    """SGD with momentum. Weight decay joins the gradient, as in PyTorch."""
    require(0 <= momentum < 1, "optimizer.momentum", momentum, "at least 0 and below 1")
    return [("decay", decay), ("momentum", optax.trace(momentum, nesterov))]


def adamw(
    decay: optax.GradientTransformation, *, b1: float = 0.9, b2: float = 0.999, eps: float = 1e-8
) -> Chain:
    """Adam with decoupled weight decay."""
    require(0 <= b1 < 1, "optimizer.b1", b1, "at least 0 and below 1")
    require(0 <= b2 < 1, "optimizer.b2", b2, "at least 0 and below 1")
    require(eps > 0, "optimizer.eps", eps, "above 0")
    return [("adam", optax.scale_by_adam(b1, b2, eps)), ("decay", decay)]


def constant(steps: int) -> optax.Schedule:
    """Holds the rate."""
    return optax.constant_schedule(1.0)


def cosine(steps: int, *, final_fraction: float = 0.0) -> optax.Schedule:
    """Half a cosine wave, down to a fraction of the peak."""
    require(0 <= final_fraction <= 1, "schedule.final_fraction", final_fraction, "from 0 to 1")
    return optax.cosine_decay_schedule(1.0, steps, alpha=final_fraction)


def stepwise(
    steps: int, *, milestones: tuple[float, ...] = (0.5, 0.75), factor: float = 0.1
) -> optax.Schedule:
    """Multiplies the rate by a factor at given fractions of the steps after warm-up."""
    holds = all(0 < share < 1 for share in milestones)
    require(holds, "schedule.milestones", milestones, "fractions of the run, between 0 and 1")
    require(factor > 0, "schedule.factor", factor, "above 0")
    drops = [round(share * steps) for share in milestones]
    return optax.piecewise_constant_schedule(1.0, {at: factor ** drops.count(at) for at in drops})


OPTIMIZERS: dict[str, Callable[..., Chain]] = {"adamw": adamw, "sgd": sgd}
# The rate grows as this power of the batch (Goyal et al., 2017; Malladi et al., 2022).
RATE_POWERS = {"adamw": 0.5, "sgd": 1.0}
SCHEDULES: dict[str, Callable[..., optax.Schedule]] = {
    "constant": constant,
    "cosine": cosine,
    "stepwise": stepwise,
}


def make_schedule(
    shape: Callable[[int], optax.Schedule], *, peak: ArrayLike, steps: int, warmup_fraction: float
) -> optax.Schedule:
    """The rate at each step: a linear rise to `peak`, then `shape` over the remaining steps."""
    warmup = int(warmup_fraction * steps)
    after = shape(steps - warmup)
    return lambda step: (
        peak * jnp.where(step < warmup, (step + 1) / max(warmup, 1), after(step - warmup))
    )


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

    optimizer: str
    optimizer_options: tuple[tuple[str, Any], ...]
    schedule: str
    schedule_options: tuple[tuple[str, Any], ...]
    steps: int
    warmup_fraction: float
    weight_decay: float
    clip_norm: float | None

    def at(self, peak: ArrayLike) -> tuple[optax.GradientTransformation, optax.Schedule]:
        shape = functools.partial(SCHEDULES[self.schedule], **dict(self.schedule_options))
        chain = functools.partial(OPTIMIZERS[self.optimizer], **dict(self.optimizer_options))
        schedule = make_schedule(
            shape, peak=peak, steps=self.steps, warmup_fraction=self.warmup_fraction
        )
        return make_optimizer(
            chain, schedule, weight_decay=self.weight_decay, clip_norm=self.clip_norm
        ), schedule


def _is_matrix(params: Any) -> Any:
    return jax.tree.map(lambda array: array.ndim >= 2, params)
