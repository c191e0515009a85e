"""The `metric` and `c` arguments, by which a caller names a space. Internal."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from hyperspace_jax.errors import UserError, listing, require

HYPERBOLIC = ("poincare", "lorentz")


def in_ball(c: Any, metric: str) -> Any:
    """The c at which the ball gives the same tangent vectors twice the hyperboloid's distances."""
    return c / 4 if metric == "lorentz" else c


def from_ball(c: Any, metric: str) -> Any:
    """The inverse of `in_ball`."""
    return c * 4 if metric == "lorentz" else c


def checked_metric(metric: str, allowed: Sequence[str]) -> str:
    """Checks that it is one of `allowed`. "sphere" orders points as "cosine" does."""
    name = "cosine" if metric == "sphere" else metric
    require(name in allowed, "metric", metric, f"one of {listing(allowed)}")
    return name


def checked_curvature(c: Any, metric: str) -> Any:
    """`c` as a float32 scalar, which is 1 by default. A traced one's value is unknown."""
    if c is None:
        return np.float32(1)
    if metric not in HYPERBOLIC:
        raise UserError(
            f'c has no effect with the metric "{metric}". Leave it out, or give metric="poincare".'
        )
    wanted = "one number above 0 (the ball's curvature is −c)"
    if isinstance(c, jax.core.Tracer):
        require(c.shape == (), "c", c, wanted)
        return c
    value = np.asarray(c)
    require(value.shape == () and value.dtype.kind not in "USO", "c", c, wanted)
    require(0 < float(value) < math.inf, "c", c, wanted)
    return np.float32(value)
