"""Learning-rate schedules. Each takes a number of steps, and gives fractions of the peak rate."""

from collections.abc import Callable

import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from hyperspace_jax.errors import require
from hyperspace_jax.registry import Registry
from hyperspace_jax.registry.limits import Fraction, Positive


def constant(steps: int) -> optax.Schedule:
    """Holds the rate."""
    return optax.constant_schedule(1.0)


def cosine(steps: int, *, final_fraction: Fraction = 0.0) -> optax.Schedule:
    """Half a cosine wave, down to a fraction of the peak."""
    return optax.cosine_decay_schedule(1.0, steps, alpha=final_fraction)


def stepwise(
    steps: int, *, milestones: tuple[float, ...] = (0.5, 0.75), factor: Positive = 0.1
) -> optax.Schedule:
    """Multiplies the rate by a factor at given fractions of the steps after warm-up."""
    holds = all(0 < part < 1 for part in milestones)
    require(holds, "schedule.milestones", milestones, "fractions of the run, between 0 and 1")
    drops = [round(part * steps) for part in milestones]
    return optax.piecewise_constant_schedule(1.0, {at: factor ** drops.count(at) for at in drops})


SCHEDULES = Registry(
    "schedule", {s.__name__: s for s in (constant, cosine, stepwise)}, 1, "a function of (steps)"
)


def make_schedule(
    shape: Callable[[int], optax.Schedule], *, peak: ArrayLike, steps: int, warmup_fraction: float
) -> optax.Schedule:
    """The rate at each step: a linear rise to `peak`, then `shape` over the remaining steps."""
    warmup = int(warmup_fraction * steps)
    after = shape(steps - warmup)
    return lambda step: (
        peak * jnp.where(step < warmup, (step + 1) / max(warmup, 1), after(step - warmup))
    )
