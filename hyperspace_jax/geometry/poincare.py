"""The Poincaré ball of curvature −c, which has radius 1/√c. Coordinates lie along the last axis.

A float32 point in the ball holds its distance from the origin to four digits while its tangent
vector has √c |v| below 4, and nothing past 7. The functions named `..._from_tangents` never
enter the ball, and have no such limit. Prefer them for embeddings.
"""

from __future__ import annotations

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from hyperspace_jax.geometry import euclidean
from hyperspace_jax.geometry.numerics import as_floats, odd_ratio, twice_asinh_of_root
from hyperspace_jax.geometry.tangents import (
    curvature_for,
    curvature_root,
    distance_from_tangents,
    midpoint_from_tangents,
    pairwise_distance_from_tangents,
)

__all__ = [
    "curvature_for",
    "distance",
    "distance_from_tangents",
    "einstein_midpoint",
    "expmap",
    "expmap0",
    "from_klein",
    "logmap",
    "logmap0",
    "midpoint_from_tangents",
    "mobius_add",
    "pairwise_distance",
    "pairwise_distance_from_tangents",
    "project",
    "to_klein",
    "transport",
]


def expmap0(v: ArrayLike, c: ArrayLike = 1.0) -> jax.Array:
    """Maps tangent vectors at the origin strictly into the ball: tanh(√c |v|) v / (√c |v|).

    Args:
        v: `[..., dim]` tangent vectors at the origin.
        c: The ball's curvature is −c.

    Returns:
        `[..., dim]` points of the ball.

    Examples:
        >>> round(float(expmap0(jnp.array([1.0, 0.0]))[0]), 4)
        0.7616
    """
    (v,) = as_floats(v)
    return v * odd_ratio(lambda r: jnp.minimum(jnp.tanh(r), _edge(v)), -1 / 3, _radius(v, c))


def logmap0(x: ArrayLike, c: ArrayLike = 1.0) -> jax.Array:
    """The inverse of `expmap0`.

    Args:
        x: `[..., dim]` points of the ball.
        c: The ball's curvature is −c.

    Returns:
        `[..., dim]` tangent vectors at the origin.

    Examples:
        >>> [round(x, 4) for x in logmap0(expmap0(jnp.array([0.5]))).tolist()]
        [0.5]
    """
    (x,) = as_floats(x)
    return x * odd_ratio(lambda r: jnp.arctanh(jnp.minimum(r, _edge(x))), 1 / 3, _radius(x, c))


def expmap(x: ArrayLike, v: ArrayLike, c: ArrayLike = 1.0) -> jax.Array:
    """The point reached from `x` along the tangent vector `v` at `x`.

    Args:
        x: `[..., dim]` points of the ball.
        v: `[..., dim]` tangent vectors at `x`.
        c: The ball's curvature is −c.

    Returns:
        `[..., dim]` points of the ball.

    Examples:
        >>> [round(x, 4) for x in expmap(jnp.zeros(1), jnp.array([1.0])).tolist()]
        [0.7616]
    """
    x, v = as_floats(x, v)
    return mobius_add(x, expmap0(v / room(x, c), c), c)


def logmap(x: ArrayLike, y: ArrayLike, c: ArrayLike = 1.0) -> jax.Array:
    """The tangent vector at `x` that `expmap` takes to `y`.

    Args:
        x: `[..., dim]` points of the ball.
        y: `[..., dim]` points of the ball.
        c: The ball's curvature is −c.

    Returns:
        `[..., dim]` tangent vectors at `x`.

    Examples:
        >>> [round(x, 4) for x in logmap(jnp.zeros(1), jnp.array([0.5])).tolist()]
        [0.5493]
    """
    x, y = as_floats(x, y)
    return room(x, c) * logmap0(mobius_add(-x, y, c), c)


def mobius_add(x: ArrayLike, y: ArrayLike, c: ArrayLike = 1.0) -> jax.Array:
    """x ⊕ y, which is `y` carried by the translation that takes the origin to `x`.

    Args:
        x: `[..., dim]` points of the ball.
        y: `[..., dim]` points of the ball.
        c: The ball's curvature is −c.

    Returns:
        `[..., dim]` points of the ball.

    Examples:
        >>> [round(x, 4) for x in mobius_add(jnp.array([0.5]), jnp.array([0.5])).tolist()]
        [0.8]
    """
    x, y = as_floats(x, y)
    # In terms of x + y, the usual formula does not cancel where y is close to −x.
    squares, room_x = _radius(x + y, c) ** 2, room(x, c)
    return project((room_x * (x + y) + squares * x) / (room_x * room(y, c) + squares), c)


def transport(x: ArrayLike, y: ArrayLike, v: ArrayLike, c: ArrayLike = 1.0) -> jax.Array:
    """Carries the tangent vector `v` from `x` to `y` along their geodesic, without turning it.

    It is gyr[y, −x] v (1 − c|y|²) / (1 − c|x|²). In float32 it keeps four digits, also for close
    points, while the points' tangent vectors at the origin have √c |u| below 3.5.

    Args:
        x: `[..., dim]` points of the ball.
        y: `[..., dim]` points of the ball.
        v: `[..., dim]` tangent vectors at `x`.
        c: The ball's curvature is −c.

    Returns:
        `[..., dim]` tangent vectors at `y`.

    Examples:
        >>> [round(x, 4) for x in transport(jnp.zeros(1), jnp.array([0.5]), jnp.ones(1)).tolist()]
        [0.75]
    """
    x, y, v = as_floats(x, y, v)
    root, room_x, room_y = curvature_root(c, x), room(x, c), room(y, c)
    return gyrated(v, root * x, root * (y - x), room_x, room_y) * (room_y / room_x)


def distance(x: ArrayLike, y: ArrayLike, c: ArrayLike = 1.0) -> jax.Array:
    """The distance between paired points of the ball. Leading axes broadcast.

    sinh(√c d / 2) = √c |x − y| / √((1 − c|x|²) (1 − c|y|²))

    Args:
        x: `[..., dim]` points of the ball.
        y: `[..., dim]` points of the ball.
        c: The ball's curvature is −c.

    Returns:
        `[...]` distances.

    Examples:
        >>> round(float(jnp.exp(distance(jnp.zeros(1), jnp.array([0.5])))), 4)
        3.0
    """
    x, y = as_floats(x, y)
    return _distance(jnp.sum((x - y) ** 2, axis=-1), (room(x, c) * room(y, c))[..., 0], c)


def pairwise_distance(x: ArrayLike, y: ArrayLike, c: ArrayLike = 1.0) -> jax.Array:
    """The distance from each of `x`, `[n, dim]`, to each of `y`, `[m, dim]`, as `[n, m]`.

    Args:
        x: `[n, dim]` points of the ball.
        y: `[m, dim]` points of the ball.
        c: The ball's curvature is −c.

    Returns:
        `[n, m]` distances.

    Examples:
        >>> x = jnp.array([[0.0], [0.5]])
        >>> round(float(jnp.exp(pairwise_distance(x, x)[0, 1])), 4)
        3.0
    """
    x, y = euclidean.checked_matrices(x, y)
    squares = jax.nn.relu(euclidean.pairwise_squared_distance(x, y))
    return _distance(squares, room(x, c) * room(y, c).T, c)


def project(x: ArrayLike, c: ArrayLike = 1.0, *, margin: float = 0.0) -> jax.Array:
    """Pulls points back to the radius (1 − margin) / √c, and in any case strictly inside.

    Args:
        x: `[..., dim]` points, which may lie outside the ball.
        c: The ball's curvature is −c.
        margin: The fraction of the radius that is kept free.

    Returns:
        `[..., dim]` points of the ball.

    Examples:
        >>> [round(x, 4) for x in project(jnp.array([3.0, 4.0]), margin=0.5).tolist()]
        [0.3, 0.4]
    """
    (x,) = as_floats(x)
    return euclidean.clip_norm(x, jnp.minimum(1 - margin, _edge(x)) / curvature_root(c, x))


def to_klein(x: ArrayLike, c: ArrayLike = 1.0) -> jax.Array:
    """The same points in the Klein model, whose geodesics are straight.

    Args:
        x: `[..., dim]` points of the ball.
        c: The ball's curvature is −c.

    Returns:
        `[..., dim]` points of the Klein model.

    Examples:
        >>> [round(x, 4) for x in to_klein(jnp.array([0.5])).tolist()]
        [0.8]
    """
    (x,) = as_floats(x)
    return 2 * x / (1 + _radius(x, c) ** 2)


def from_klein(k: ArrayLike, c: ArrayLike = 1.0) -> jax.Array:
    """The inverse of `to_klein`.

    Args:
        k: `[..., dim]` points of the Klein model.
        c: The ball's curvature is −c.

    Returns:
        `[..., dim]` points of the ball.

    Examples:
        >>> [round(x, 4) for x in from_klein(jnp.array([0.8])).tolist()]
        [0.5]
    """
    (k,) = as_floats(k)
    return k / (1 + jnp.sqrt(room(k, c)))


def einstein_midpoint(
    x: ArrayLike, weights: ArrayLike | None = None, c: ArrayLike = 1.0
) -> jax.Array:
    """The `[dim]` midpoint of the `[points, dim]` array `x`, with optional `[points]` weights.

    In Klein coordinates k it is Σ w γ k / Σ w γ, with γ = 1 / √(1 − c|k|²).

    Args:
        x: `[points, dim]` points of the ball.
        weights: `[points]`, by default equal.
        c: The ball's curvature is −c.

    Returns:
        `[dim]`, a point of the ball.

    Examples:
        >>> [round(x, 4) for x in einstein_midpoint(jnp.array([[0.0], [0.8]])).tolist()]
        [0.5]
    """
    return expmap0(midpoint_from_tangents(logmap0(x, c), weights, c), c)


def gyrated(
    v: jax.Array, x: jax.Array, step: jax.Array, room_x: jax.Array, room_y: jax.Array
) -> jax.Array:
    """gyr[y, −x] v in the unit ball, for y = x + step and the `room` of both.

    It is a rotation in the plane of x and y. In terms of the step, nothing in it cancels.
    """
    squares = jnp.sum(step**2, axis=-1, keepdims=True)
    scale = jax.lax.rsqrt(room_x * room_y + squares)
    step *= scale  # Dividing at the end would overflow the gradient near the edge.

    def turned(w: jax.Array) -> jax.Array:
        along_step, along_x = (jnp.sum(a * w, axis=-1, keepdims=True) for a in (step, x))
        return x * along_step - step * along_x

    once = turned(v)
    return v + (room_x + room_y + squares) * scale * once + 2 * turned(once)


def room(x: jax.Array, c: ArrayLike) -> jax.Array:
    """1 − c|x|², kept above 0."""
    squares = curvature_root(c, x) ** 2 * jnp.sum(x * x, axis=-1, keepdims=True)
    return jnp.maximum(1 - squares, jnp.finfo(x.dtype).eps)


def _distance(squares: jax.Array, rooms: jax.Array, c: ArrayLike) -> jax.Array:
    root = curvature_root(c, squares)
    return twice_asinh_of_root(root**2 * squares / rooms) * (1 / root)


def _radius(x: jax.Array, c: ArrayLike) -> jax.Array:
    return curvature_root(c, x) * euclidean.norm(x, keepdims=True)


def _edge(x: jax.Array) -> float:
    """The largest radius that stays below 1 however a norm is rounded."""
    return 1 - 16 * float(jnp.finfo(x.dtype).eps)
