"""The hyperboloid of curvature −c, whose points obey −x₀² + x₁² + … + x_dim² = −1/c.

Points, and tangent vectors at them, are `[..., dim + 1]` with time first. Tangent vectors at the
origin leave out their time, which is 0, and are `[..., dim]`. Time follows from the other
coordinates, so only `inner` reads it, and no result depends on how it was rounded.

Accurate ranges are for float32, in terms of a point's radius ρ: √c times its distance from the
origin. Rounding a point moves it sideways by up to 1e-7 sinh ρ / √c. The functions named
`..._from_tangents` make no point, and have no such limit. Prefer them for embeddings.
"""

from __future__ import annotations

import math

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from hyperspace_jax.errors import UserError
from hyperspace_jax.geometry import euclidean, poincare, sphere
from hyperspace_jax.geometry.numerics import as_floats, odd_ratio, same_rows
from hyperspace_jax.geometry.tangents import curvature_root

__all__ = [
    "distance",
    "distance_from_tangents",
    "expmap",
    "expmap0",
    "from_poincare",
    "inner",
    "logmap",
    "logmap0",
    "midpoint",
    "midpoint_from_tangents",
    "pairwise_distance",
    "pairwise_distance_from_tangents",
    "project",
    "to_poincare",
    "transport",
]

_ASYMPTOTIC = 1e9  # Past this, asinh(x) equals log(2x) even in float64.


def expmap0(v: ArrayLike, c: ArrayLike = 1.0) -> jax.Array:
    """The point at distance |v| from the origin: (cosh(√c |v|), sinh(√c |v|) v̂) / √c.

    It keeps five digits up to ρ = 40 (320 in float64). Longer vectors stop there, since squares of
    coordinates would overflow.

    Args:
        v: `[..., dim]` tangent vectors at the origin.
        c: The curvature is −c.

    Returns:
        `[..., dim + 1]` points.

    Examples:
        >>> [round(x, 4) for x in expmap0(jnp.array([1.0, 0.0])).tolist()]
        [1.5431, 1.1752, 0.0]
    """
    (v,) = as_floats(v)
    root = curvature_root(c, v)
    radius = root * euclidean.norm(v, keepdims=True)
    stretch = odd_ratio(lambda r: jnp.sinh(jnp.minimum(r, _farthest(v))), 1 / 6, radius)
    return _point(stretch * v, root)


def logmap0(x: ArrayLike, c: ArrayLike = 1.0) -> jax.Array:
    """The inverse of `expmap0`, to five digits at any ρ.

    Args:
        x: `[..., dim + 1]` points of the hyperboloid.
        c: The curvature is −c.

    Returns:
        `[..., dim]` tangent vectors at the origin.

    Examples:
        >>> [round(x, 4) for x in logmap0(expmap0(jnp.array([3.0, 4.0]))).tolist()]
        [3.0, 4.0]
    """
    root, x = _spatial(c, x=x)
    return x * odd_ratio(jnp.arcsinh, -1 / 6, euclidean.norm(root * x, keepdims=True))


def expmap(x: ArrayLike, v: ArrayLike, c: ArrayLike = 1.0) -> jax.Array:
    """The point reached from `x` along the tangent vector `v` at `x`.

    It is within 1e-3 / √c of the true one while ρ + √c |v| is below 8.

    Args:
        x: `[..., dim + 1]` points of the hyperboloid.
        v: `[..., dim + 1]` tangent vectors at `x`.
        c: The curvature is −c.

    Returns:
        `[..., dim + 1]` points.

    Examples:
        >>> x, y = expmap0(jnp.array([0.0, 0.0])), expmap0(jnp.array([1.0, 0.0]))
        >>> [round(a, 4) for a in expmap(x, jnp.array([0.0, 1.0, 0.0])).tolist()]
        [1.5431, 1.1752, 0.0]
    """
    root, x, v = _spatial(c, x=x, v=v)
    s = root * x
    # By way of the origin, so that rounding cannot set the step's length against its direction.
    w = _at_origin(s, v)
    length = root * euclidean.norm(w, keepdims=True)
    longest = jnp.maximum(_farthest(x) - jnp.log(_time(s)), 1)
    w *= odd_ratio(lambda r: jnp.sinh(jnp.minimum(r, longest)), 1 / 6, length)
    return _point(_time(root * w) * x + _from_origin(s, w)[..., 1:], root)


def logmap(x: ArrayLike, y: ArrayLike, c: ArrayLike = 1.0) -> jax.Array:
    """The tangent vector at `x` that `expmap` takes to `y`.

    It keeps four digits, also for close points, while `x` has ρ below 7.

    Args:
        x: `[..., dim + 1]` points of the hyperboloid.
        y: `[..., dim + 1]` points of the hyperboloid.
        c: The curvature is −c.

    Returns:
        `[..., dim + 1]` tangent vectors at `x`.

    Examples:
        >>> x, y = expmap0(jnp.array([0.0, 0.0])), expmap0(jnp.array([1.0, 0.0]))
        >>> round(float(logmap(x, y)[1]), 4)
        1.0
    """
    root, x, y = _spatial(c, x=x, y=y)
    w, excess = _seen_from(x, y, root)
    length = euclidean.norm(w, keepdims=True)
    w *= (odd_ratio(jnp.arcsinh, -1 / 6, length) + excess * sphere.inverse_length(length)) / root
    return _from_origin(root * x, w)


def transport(x: ArrayLike, y: ArrayLike, v: ArrayLike, c: ArrayLike = 1.0) -> jax.Array:
    """Carries the tangent vector `v` from `x` to `y` along their geodesic, without turning it.

    It keeps four digits while both points have ρ below 7.

    Args:
        x: `[..., dim + 1]` points of the hyperboloid.
        y: `[..., dim + 1]` points of the hyperboloid.
        v: `[..., dim + 1]` tangent vectors at `x`.
        c: The curvature is −c.

    Returns:
        `[..., dim + 1]` tangent vectors at `y`.

    Examples:
        >>> x, y = expmap0(jnp.array([0.0, 0.0])), expmap0(jnp.array([1.0, 0.0]))
        >>> round(float(transport(x, y, jnp.array([0.0, 0.0, 1.0]))[2]), 4)
        1.0
    """
    root, x, y, v = _spatial(c, x=x, y=y, v=v)
    s, r = root * x, root * y
    # The usual formula cancels. By way of the origin, what is left is the ball's gyration.
    p, q = _in_ball(s), _in_ball(r)
    rooms = (jnp.maximum(2 / (1 + _time(each)), jnp.finfo(v.dtype).eps) for each in (s, r))
    return _from_origin(r, poincare.gyrated(_at_origin(s, v), p, q - p, *rooms))


def distance(x: ArrayLike, y: ArrayLike, c: ArrayLike = 1.0) -> jax.Array:
    """The distance arcosh(−c ⟨x, y⟩) / √c between paired points. Leading axes broadcast.

    That form cancels, and is not used. The distance between the given coordinates keeps four
    digits however close they are, up to ρ = 10. It does so up to 40 too, unless the points' radii
    differ and their directions are within 0.001 rad.

    Args:
        x: `[..., dim + 1]` points of the hyperboloid.
        y: `[..., dim + 1]` points of the hyperboloid.
        c: The curvature is −c.

    Returns:
        `[...]` distances.

    Examples:
        >>> x, y = expmap0(jnp.array([0.0, 0.0])), expmap0(jnp.array([1.0, 0.0]))
        >>> round(float(distance(x, y)), 4)
        1.0
    """
    root, x, y = _spatial(c, x=x, y=y)
    w, excess = _seen_from(x, y, root)
    return (jnp.arcsinh(euclidean.norm(w)) + excess[..., 0]) / root


def pairwise_distance(x: ArrayLike, y: ArrayLike, c: ArrayLike = 1.0) -> jax.Array:
    """The distance from each of `x`, `[n, dim + 1]`, to each of `y`, `[m, dim + 1]`, as `[n, m]`.

    It has the accuracy of `pairwise_distance_from_tangents`, up to ρ = 40.

    Args:
        x: `[n, dim + 1]` points.
        y: `[m, dim + 1]` points.
        c: The curvature is −c.

    Returns:
        `[n, m]` distances.

    Examples:
        >>> x = expmap0(jnp.array([[1.0, 0.0], [3.0, 0.0]]))
        >>> round(float(pairwise_distance(x, x)[0, 1]), 4)
        2.0
    """
    x, y = euclidean.checked_matrices(x, y)
    distances = pairwise_distance_from_tangents(logmap0(x, c), logmap0(y, c), c)
    # Arrays of two shapes may round one point's tangent vector in two ways.
    equal = same_rows(x, y) & (curvature_root(c, x) * distances < 1e-3)
    return jnp.where(equal, 0, distances)


def midpoint(x: ArrayLike, weights: ArrayLike | None = None, c: ArrayLike = 1.0) -> jax.Array:
    """The centroid of `[points, dim + 1]` points, with optional `[points]` weights.

    It is Σ w x scaled onto the hyperboloid, which is the ball's Einstein midpoint. It has the
    accuracy of `midpoint_from_tangents`, up to ρ = 40.

    Args:
        x: `[points, dim + 1]` points of the hyperboloid.
        weights: `[points]`, by default equal.
        c: The curvature is −c.

    Returns:
        `[dim + 1]`, a point.

    Examples:
        >>> [round(x, 4) for x in logmap0(midpoint(expmap0(jnp.array([[1.0], [3.0]])))).tolist()]
        [2.0]
    """
    return expmap0(midpoint_from_tangents(logmap0(x, c), weights, c), c)


def distance_from_tangents(u: ArrayLike, v: ArrayLike, c: ArrayLike = 1.0) -> jax.Array:
    """`distance(expmap0(u), expmap0(v))`, to four digits at any norm. Leading axes broadcast.

    A vector of zeros has no direction, and gets the gradient 0.

    Args:
        u: `[..., dim]` tangent vectors at the origin.
        v: `[..., dim]` tangent vectors at the origin.
        c: The curvature is −c.

    Returns:
        `[...]` distances.

    Examples:
        >>> round(float(distance_from_tangents(jnp.array([50.0, 0.0]), jnp.array([53.0, 0.0]))), 4)
        3.0
    """
    u, v = as_floats(u, v)
    return poincare.distance_from_tangents(u / 2, v / 2, c)  # The ball's map goes twice as far.


def pairwise_distance_from_tangents(u: ArrayLike, v: ArrayLike, c: ArrayLike = 1.0) -> jax.Array:
    """`distance_from_tangents` from each of `u`, `[n, dim]`, to each of `v`, as `[n, m]`.

    Equal points are exactly 0 apart. At any norm, directions 0.001 rad apart keep four digits.
    Those within 2e-5 rad count as the same, and the distance is then that of the two norms.

    Args:
        u: `[n, dim]` tangent vectors at the origin.
        v: `[m, dim]` tangent vectors at the origin.
        c: The curvature is −c.

    Returns:
        `[n, m]` distances.

    Examples:
        >>> v = jnp.array([[1.0, 0.0], [3.0, 0.0]])
        >>> round(float(pairwise_distance_from_tangents(v, v)[0, 1]), 4)
        2.0
    """
    u, v = as_floats(u, v)
    return poincare.pairwise_distance_from_tangents(u / 2, v / 2, c)


def midpoint_from_tangents(
    v: ArrayLike, weights: ArrayLike | None = None, c: ArrayLike = 1.0
) -> jax.Array:
    """`logmap0(midpoint(expmap0(v), weights))`, to four digits at any norm.

    Args:
        v: `[points, dim]` tangent vectors at the origin.
        weights: `[points]`, by default equal.
        c: The curvature is −c.

    Returns:
        `[dim]`, a tangent vector at the origin.

    Examples:
        >>> [round(x, 4) for x in midpoint_from_tangents(jnp.array([[1.0], [3.0]])).tolist()]
        [2.0]
    """
    (v,) = as_floats(v)
    return 2 * poincare.midpoint_from_tangents(v / 2, weights, c)


def inner(x: ArrayLike, y: ArrayLike) -> jax.Array:
    """⟨x, y⟩ = −x₀y₀ + x₁y₁ + …, which is the metric for tangent vectors at one point.

    Its error is about 1e-7 |x₀y₀|, so unit tangent vectors keep four digits while ρ is below 3.
    Use `distance` for points.

    Args:
        x: `[..., dim + 1]` vectors.
        y: `[..., dim + 1]` vectors.

    Returns:
        `[...]` products.

    Examples:
        >>> round(float(inner(jnp.array([2.0, 1.0]), jnp.array([3.0, 4.0]))), 4)
        -2.0
    """
    x, y = as_floats(x, y)
    return jnp.sum(x[..., 1:] * y[..., 1:], axis=-1) - x[..., 0] * y[..., 0]


def project(x: ArrayLike, c: ArrayLike = 1.0) -> jax.Array:
    """Sets the time that puts `x` on the hyperboloid, to six digits up to ρ = 40.

    Args:
        x: `[..., dim + 1]`, whose first coordinate is ignored.
        c: The curvature is −c.

    Returns:
        `[..., dim + 1]` points.

    Examples:
        >>> [round(x, 4) for x in project(jnp.array([9.0, 0.75])).tolist()]
        [1.25, 0.75]
    """
    root, x = _spatial(c, x=x)
    return _point(x, root)


def to_poincare(x: ArrayLike, c: ArrayLike = 1.0) -> jax.Array:
    """The same points in the ball, which holds their radius to four digits while ρ is below 8.

    `expmap0(v)` becomes `poincare.expmap0(v / 2)`.

    Args:
        x: `[..., dim + 1]` points of the hyperboloid.
        c: The curvature is −c.

    Returns:
        `[..., dim]` points of the ball.

    Examples:
        >>> [round(x, 4) for x in to_poincare(jnp.array([1.25, 0.75])).tolist()]
        [0.3333]
    """
    root, x = _spatial(c, x=x)
    return poincare.project(_in_ball(root * x) / root, c)


def from_poincare(x: ArrayLike, c: ArrayLike = 1.0) -> jax.Array:
    """The inverse of `to_poincare`. The radius keeps four digits while ρ is below 8.

    Args:
        x: `[..., dim]` points of the ball.
        c: The curvature is −c.

    Returns:
        `[..., dim + 1]` points.

    Examples:
        >>> [round(x, 4) for x in from_poincare(jnp.array([0.5, 0.0])).tolist()]
        [1.6667, 1.3333, 0.0]
    """
    (x,) = as_floats(x)
    return _point(2 * x / poincare.room(x, c), curvature_root(c, x))


def _seen_from(x: jax.Array, y: jax.Array, root: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Where `y` lands under the translation that takes `x` to the origin. All are spatial parts.

    That is a vector of length sinh(√c d). It is given as w and e, for w exp(e), where e is 0
    unless |w|² might overflow.
    """
    s, r, step = root * x, root * y, root * (y - x)  # The difference is exact for close points.
    time_s, time_r = _time(s), _time(r)
    rise = _dot(step, (s + r) / (time_s + time_r))
    near_origin = step + s * (_dot(step, _in_ball(s)) - rise)

    # Farther out that cancels, so r is split along s and across it. Only the first part changes.
    is_far = _dot(s, s) > 1
    size = jnp.sqrt(jnp.where(is_far, _dot(s, s), 1))
    axis, slope = s / size, time_s / size
    across = _across(axis, jnp.where(_dot(step, step) < _dot(r, r), step, r))
    along = _dot(axis, r)
    # For along > 0, this is along · time_s − size · time_r, times their sum over their sum.
    total = jnp.abs(along) * slope + time_r
    ahead = _dot(axis, step) * ((along / size + 1) / total) - size * _dot(across, across / total)
    w = jnp.where(is_far, across + axis * jnp.where(along > 0, ahead, -size * total), near_origin)

    largest = jax.lax.stop_gradient(jnp.abs(w).max(axis=-1, keepdims=True))
    shrink = jnp.maximum(largest / _ASYMPTOTIC, 1)
    return w / shrink, jnp.log(shrink)


def _across(axis: jax.Array, v: jax.Array) -> jax.Array:
    """The part of `v` at right angles to `axis`. One that is only rounding error counts as 0."""
    across = v - _dot(axis, v) * axis
    across -= _dot(axis, across) * axis  # What the first rounding left along the axis.
    collinear = _dot(across, across) <= (2 * jnp.finfo(v.dtype).eps) ** 2 * _dot(v, v)
    return across - jax.lax.stop_gradient(jnp.where(collinear, across, 0))


def _at_origin(s: jax.Array, v: jax.Array) -> jax.Array:
    """A tangent vector at s / √c, transported to the origin, where lengths are Euclidean."""
    return v - _dot(s / _time(s), v) * _in_ball(s)


def _from_origin(s: jax.Array, w: jax.Array) -> jax.Array:
    """The inverse of `_at_origin`, with the vector's time put first."""
    time = _dot(s, w)
    return jnp.concatenate([time, w + time * _in_ball(s)], axis=-1)


def _in_ball(s: jax.Array) -> jax.Array:
    return s / (1 + _time(s))


def _spatial(c: ArrayLike, **named: ArrayLike) -> list[jax.Array]:
    """√c, and then each array without its time."""
    arrays = as_floats(*named.values())
    widths = {array.shape[-1] if array.ndim else 0 for array in arrays}
    if len(widths) > 1 or min(widths) < 2:
        shapes = ", ".join(f"{n} has shape {a.shape}" for n, a in zip(named, arrays, strict=True))
        raise UserError(
            f"{shapes}. On the hyperboloid, points and tangent vectors are [..., dim + 1], with "
            "time first. lorentz.expmap0 makes points from embeddings."
        )
    return [curvature_root(c, arrays[0]), *(array[..., 1:] for array in arrays)]


def _point(x: jax.Array, root: jax.Array) -> jax.Array:
    return jnp.concatenate([_time(root * x) / root, x], axis=-1)


def _time(s: jax.Array) -> jax.Array:
    """cosh ρ, of a spatial part that is in units of 1/√c."""
    return jnp.sqrt(1 + _dot(s, s))


def _dot(x: jax.Array, y: jax.Array) -> jax.Array:
    return jnp.sum(x * y, axis=-1, keepdims=True)


def _farthest(x: jax.Array) -> int:
    return int(0.451 * math.log(jnp.finfo(x.dtype).max))
