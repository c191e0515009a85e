"""A margin in another library's units is refused, or gives NaN where it is traced. Internal."""

import math
import numbers
from typing import Any

import jax.numpy as jnp
from jax.typing import ArrayLike


def in_radians(margin: ArrayLike) -> Any:
    """pytorch-metric-learning has its margins in degrees."""
    return _at_most(margin, math.pi, "in radians, but is {0}. Use math.radians({0})")


def of_cosines(margin: ArrayLike) -> Any:
    return _at_most(margin, 2, "a difference of cosines, up to 2, but is {0}")


def _at_most(margin: ArrayLike, most: float, wanted: str) -> Any:
    if not isinstance(margin, numbers.Real):
        return jnp.where(jnp.abs(margin) <= most, margin, jnp.nan)
    if not abs(margin) <= most:
        raise ValueError(f"margin must be {wanted.format(margin)}.")
    return margin
