"""Learning-rate schedules. Each takes a number of steps, and gives fractions of the peak rate."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from hyperspace_jax.errors import UserError, require
from hyperspace_jax.registry.limits import Count, Fraction, Positive
from hyperspace_jax.registry.parts import Choice, Part, Registry, described

_OPTAX = (
    "constant_schedule",
    "cosine_decay_schedule",
    "cosine_onecycle_schedule",
    "exponential_decay",
    "linear_onecycle_schedule",
    "linear_schedule",
    "piecewise_constant_schedule",
    "piecewise_interpolate_schedule",
    "polynomial_schedule",
    "warmup_constant_schedule",
    "warmup_cosine_decay_schedule",
    "warmup_exponential_decay_schedule",
)
_SPANS = ("transition_steps", "decay_steps")  # None is all the steps.
_DEFAULTS = dict.fromkeys(_SPANS) | {
    **dict.fromkeys(("value", "peak_value", "power"), 1.0),
    "end_value": 0.0,
    "decay_rate": 0.1,
    "warmup_steps": 1,
    "interpolate_type": "linear",
}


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


def sgdr_schedule(steps: int, *, cycles: Count = 3) -> optax.Schedule:
    """Optax's cosine waves with warm restarts, all of one length."""
    cycle = {"init_value": 1.0, "peak_value": 1.0, "warmup_steps": 0}
    return optax.sgdr_schedule([cycle | {"decay_steps": -(-steps // cycles)}] * cycles)


def _of_optax(name: str) -> Callable[..., optax.Schedule]:
    """Wraps an Optax schedule with a default for each option, in multiples of the peak rate."""
    theirs = getattr(optax.schedules, name)
    named = inspect.signature(theirs).parameters

    def schedule(steps: int, **options: Any) -> optax.Schedule:
        options |= {name: options[name] or steps for name in _SPANS if name in options}
        if (warmup := options.get("warmup_steps", 0)) >= (
            span := options.get("decay_steps", steps)
        ):
            raise UserError(f"schedule.warmup_steps is {warmup}, of {span} steps in all. Lower it.")
        if pairs := options.get("boundaries_and_scales"):
            options["boundaries_and_scales"] = dict(pairs)
        return theirs(**options)

    defaults = _DEFAULTS | {"init_value": 0.0 if "peak_value" in named else 1.0}
    own = [
        p.replace(kind=p.KEYWORD_ONLY, default=defaults[n] if p.default is p.empty else p.default)
        for n, p in named.items()
    ]
    first = inspect.Parameter("steps", inspect.Parameter.POSITIONAL_ONLY)
    schedule.__signature__ = inspect.Signature([first, *own])  # type: ignore[attr-defined]
    return schedule


SCHEDULES = Registry(
    "schedule",
    {ours.__name__: ours for ours in (constant, cosine, stepwise, sgdr_schedule)}
    | {name: _of_optax(name) for name in _OPTAX},
    1,
    "a function of (steps) that returns a function of the step",
)


def register_schedule(name: str, make: Part) -> Part:
    """Makes a learning-rate schedule available as `config.schedule.name = name`, and returns it.

    Args:
        name: Its name in configs and run folders. Registering it again replaces it.
        make: `(steps, **options) -> schedule`, for the steps after any warm-up. The schedule maps a
            traced step to a multiple of `optimizer.learning_rate`.

    Returns:
        The part, unchanged.

    Examples:
        >>> _ = register_schedule("falling", lambda steps: lambda step: 1 - step / steps)
    """
    return SCHEDULES.register(name, make)


def make_schedule(
    shape: Choice, *, peak: ArrayLike, steps: int, warmup_fraction: float
) -> optax.Schedule:
    """The rate at each step: a linear rise to `peak`, then `shape` over the remaining steps."""
    warmup = int(warmup_fraction * steps)
    after = shape(steps - warmup)

    def schedule(step: Any) -> Any:
        multiple = after(step - warmup) if callable(after) else after
        if not callable(after) or multiple is None or jnp.ndim(multiple):
            raise UserError(
                f'The schedule "{shape.name}" gave {described(multiple)}. It must return a '
                "function that maps a step to one number."
            )
        return peak * jnp.where(step < warmup, (step + 1) / max(warmup, 1), multiple)

    return schedule
