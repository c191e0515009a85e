"""Directions and angles. Coordinates lie along the last axis; angles are in radians."""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from hyperspace_jax.geometry import euclidean
from hyperspace_jax.geometry.numerics import as_floats, inner_products

__all__ = ["Triangle", "angle", "normalize", "pairwise_cosine", "triangle"]

# Below this length the gradient of a direction, 1 / length², nears float32's limit.
_SHORTEST = 1e-12


class Triangle(NamedTuple):
    """The triangle between the origin, a point and a proxy.

    Attributes:
        theta: The angle at the origin.
        phi: The angle at the proxy.
        resultant: The length of the side from the point to the proxy.
    """

    theta: jax.Array
    phi: jax.Array
    resultant: jax.Array


def normalize(x: ArrayLike) -> jax.Array:
    """Scales vectors to length 1. One shorter than 1e-12 gives zeros, with gradient 0.

    Args:
        x: `[..., dim]` vectors of any length.

    Returns:
        `[..., dim]` vectors of length 1.

    Examples:
        >>> [round(x, 4) for x in normalize(jnp.array([3.0, 4.0])).tolist()]
        [0.6, 0.8]
    """
    (x,) = as_floats(x)
    return x * inverse_length(euclidean.norm(x, keepdims=True))


def inverse_length(lengths: jax.Array) -> jax.Array:
    """1 / length, or 0 for a vector too short to have a direction."""
    vanishes = lengths < _SHORTEST
    return jnp.where(vanishes, 0, 1 / jnp.where(vanishes, 1, lengths))


def angle(x: ArrayLike, y: ArrayLike) -> jax.Array:
    """The angle in [0, π] between paired vectors of any length. Leading axes broadcast.

    It is computed as 2 atan2(|x̂ − ŷ|, |x̂ + ŷ|), which, unlike arccos, stays accurate and has a
    finite gradient near 0 and π. A zero vector is at π/2 to every other vector.

    Args:
        x: `[..., dim]` vectors of any length.
        y: `[..., dim]` vectors of any length.

    Returns:
        `[...]` angles, in radians.

    Examples:
        >>> round(float(angle(jnp.array([2.0, 0.0]), jnp.array([1.0, 1.0]))), 4)
        0.7854
    """
    x, y = map(normalize, as_floats(x, y))
    apart, together = euclidean.norm(x - y), euclidean.norm(x + y)
    both_zero = apart + together == 0
    return 2 * jnp.arctan2(apart, jnp.where(both_zero, 1, together))


def pairwise_cosine(x: ArrayLike, y: ArrayLike) -> jax.Array:
    """The cosine between each of `x`, `[n, dim]`, and each of `y`, `[m, dim]`, as `[n, m]`.

    Args:
        x: `[n, dim]` vectors of any length.
        y: `[m, dim]` vectors of any length.

    Returns:
        `[n, m]` cosines.

    Examples:
        >>> [round(x, 4) for x in pairwise_cosine(jnp.array([[3.0, 4.0]]), jnp.eye(2))[0].tolist()]
        [0.6, 0.8]
    """
    x, y = as_floats(x, y)
    return inner_products(normalize(x), normalize(y))


def triangle(x: ArrayLike, proxy: ArrayLike) -> Triangle:
    """Solves the triangle between the origin, `x` and `proxy`. Leading axes broadcast.

    Its parts obey the triangle law, resultant = |proxy| cos φ + |x| cos(π − θ − φ).
    φ has no meaning at `x == proxy`, where it is given as π/2.

    Args:
        x: `[..., dim]` embeddings.
        proxy: `[..., dim]` proxies.

    Returns:
        A `Triangle` of `[...]` arrays.

    Examples:
        >>> round(float(triangle(jnp.array([0.0, 3.0]), jnp.array([4.0, 0.0])).resultant), 4)
        5.0
    """
    x, proxy = as_floats(x, proxy)
    return Triangle(angle(x, proxy), angle(proxy - x, proxy), euclidean.distance(x, proxy))
