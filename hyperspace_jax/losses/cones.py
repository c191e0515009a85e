"""Entailment cones, in which a general point holds the specific ones that follow from it."""

from __future__ import annotations

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from hyperspace_jax.errors import require
from hyperspace_jax.geometry import sphere
from hyperspace_jax.geometry.euclidean import norm
from hyperspace_jax.geometry.numerics import as_floats, safe_log
from hyperspace_jax.geometry.spaces import HYPERBOLIC
from hyperspace_jax.geometry.tangents import curvature_root
from hyperspace_jax.losses.conventions import with_checks
from hyperspace_jax.registry.limits import Positive


@with_checks
def entailment(
    general: ArrayLike,
    specific: ArrayLike,
    *,
    c: ArrayLike = 1.0,
    metric: str = "lorentz",
    min_radius: Positive = 0.1,
    aperture_scale: Positive = 1.0,
) -> jax.Array:
    """The angle by which each specific point lies outside its general point's cone.

        max(0, exterior − η asin(min(1, 2K / sinh a)))

    The exterior angle is at the general point, between the ray from the origin and the geodesic to
    the specific one. a is √c times the general point's distance from the origin (Ganea et al.,
    2018; Desai et al., 2023). A point entails itself, and the origin entails everything. The value
    and the gradient are finite on a ray and at any norm.

    Args:
        general: `[batch, dim]` tangent vectors at the origin.
        specific: `[batch, dim]` tangent vectors at the origin. Leading axes broadcast.
        c: The curvature is −c.
        metric: "lorentz" or "poincare", whose exponential map goes twice as far.
        min_radius: K. Cones nearer the origin than about 2K are half spaces.
        aperture_scale: η. Below 1, it pushes points further inside.

    Returns:
        `[batch]` losses in radians, in float32 or wider.

    Examples:
        >>> general, specific = jnp.array([1.0, 0.0]), jnp.array([[2.0, 0.0], [0.5, 0.0]])
        >>> [round(x, 2) for x in entailment(general, specific).tolist()]
        [0.0, 2.97]
    """
    require(metric in HYPERBOLIC, "metric", metric, '"lorentz" or "poincare"')
    u, v = as_floats(general, specific)
    require(u.shape[-1:] == v.shape[-1:], "The shape of specific", v.shape, f"like {u.shape}")
    unit = curvature_root(c, u) * (2 if metric == "poincare" else 1)
    a, b = unit * norm(u), unit * norm(v)
    sine = 4 * min_radius * jnp.exp(-a - safe_log(-jnp.expm1(-2 * jnp.maximum(a, min_radius / 2))))
    is_open = sine >= 1
    aperture = jnp.where(is_open, jnp.pi / 2, jnp.arcsin(jnp.where(is_open, 0, sine)))
    exterior = _exterior(a, b, sphere.normalize(u), sphere.normalize(v))
    return jnp.where(a == 0, 0, jax.nn.relu(exterior - aperture_scale * aperture))


def _exterior(a: jax.Array, b: jax.Array, u: jax.Array, v: jax.Array) -> jax.Array:
    """atan2(sinh b sin γ, sinh(b − a) − 2 cosh a sinh b sin²(γ/2)), for the directions u and v.

    Its three terms are divided by exp(a + b), and then by the largest of them.
    """
    chord = norm(u - v)
    # Rounding error in a direction would otherwise be multiplied by cosh a.
    chord = jnp.where(chord <= 4 * jnp.finfo(u.dtype).eps, 0, chord)
    log_sinh_b, nearer = safe_log(-jnp.expm1(-2 * b) / 2), jax.lax.stop_gradient(jnp.minimum(a, b))
    log_across = log_sinh_b + safe_log(chord * norm(u + v) / 2) - a
    log_back = log_sinh_b + jnp.log1p(jnp.exp(-2 * a)) + 2 * safe_log(chord / 2)
    ahead = (jnp.expm1(2 * (nearer - a)) - jnp.expm1(2 * (nearer - b))) / 2
    largest = jnp.maximum(jnp.maximum(log_across, log_back), safe_log(jnp.abs(ahead)) - 2 * nearer)
    is_same = (chord == 0) & (ahead == 0)
    largest = jax.lax.stop_gradient(jnp.where(is_same, 0, largest))
    along = ahead * jnp.exp(jnp.minimum(-2 * nearer - largest, 80)) - jnp.exp(log_back - largest)
    return jnp.arctan2(jnp.exp(log_across - largest), jnp.where(is_same, 1, along))
