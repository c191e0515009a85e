"""Losses on pairs of examples that are linked (of one cluster) or not."""

from __future__ import annotations

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from hyperspace_jax.geometry import sphere
from hyperspace_jax.geometry.numerics import as_floats
from hyperspace_jax.losses.conventions import AtLeastOne, with_checks

# Where a logarithm's argument is a sine, it is floored near this angle. The gradient peaks here,
# and still parts two points that float32 can barely tell apart.
_SOFTEST_ANGLE = 1e-5


@with_checks
def sphere_pair(
    first: ArrayLike, second: ArrayLike, linked: ArrayLike, *, omega: AtLeastOne = 2.0
) -> jax.Array:
    """SpherePair's angular loss (Zhang and Chen, NeurIPS 2025), for a pair at the angle θ.

        linked:    −log((1 + cos θ) / 2)
        unlinked:  −log((1 − cos ωθ) / 2) if θ < π/ω, and else 0

    Args:
        first: `[pairs, dim]`, of any float type and length.
        second: `[pairs, dim]`.
        linked: `[pairs]`, true or 1 where both examples belong to one cluster.
        omega: ω, at least 1. Unlinked examples are pushed π/ω apart. See `clustering.omega_bound`.

    Returns:
        `[pairs]` losses, in float32 or wider. They level off at 23 where the formula is infinite.

    Examples:
        >>> x, y = jnp.array([[1.0, 0.0]]), jnp.array([[0.0, 3.0]])
        >>> round(float(sphere_pair(x, y, jnp.array([True]))[0]), 4)  # log 2
        0.6931
    """
    first, second = as_floats(first, second)
    linked = jnp.asarray(linked)
    if first.ndim != 2 or second.shape != first.shape or linked.shape != first.shape[:1]:
        raise ValueError(
            "Expected shapes [pairs, dim], [pairs, dim] and [pairs], got "
            f"{first.shape}, {second.shape} and {linked.shape}."
        )
    theta = sphere.angle(first, second)
    # Both lines are −log sin²(half), and the sine loses no digits where 1 − cos would.
    half = jnp.where(linked, jnp.pi - theta, jnp.minimum(omega * theta, jnp.pi)) / 2
    half = jnp.where((linked == 0) | (linked == 1), half, jnp.nan)  # PyTorch marks unlinked as −1.
    floor = _SOFTEST_ANGLE**2
    return -jnp.log((jnp.sin(half) ** 2 + floor) / (1 + floor))
