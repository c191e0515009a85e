"""Hyperbolic distances and midpoints, computed from tangent vectors at the origin.

Float32 cannot tell points near the ball's edge apart, but it holds their tangent vectors well.
The formulas here avoid cancellation, and set aside the factors that would overflow, so nothing is
clipped. The public names are exported by `poincare`.
"""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from hyperspace_jax.errors import require
from hyperspace_jax.geometry import euclidean, sphere
from hyperspace_jax.geometry.numerics import (
    as_floats,
    odd_ratio,
    safe_log,
    safe_sqrt,
    same_rows,
    twice_asinh_of_root,
)

# Past exp(20), asinh(x) equals log(2x) even in float64, so factors can leave it as summands.
_ASYMPTOTIC = 20.0


def curvature_root(c: ArrayLike, like: jax.Array) -> jax.Array:
    """√c in the float type of `like`."""
    if isinstance(c, numbers.Real) and not 0 < c < math.inf:
        raise ValueError(f"c must be above 0 (the ball's curvature is −c), but is {c}.")
    return jnp.sqrt(jnp.asarray(c, like.dtype))


def curvature_for(embeddings: ArrayLike, typical_norm: float = 0.5) -> jax.Array:
    """The c at which √c |v| has the root mean square `typical_norm`. Runs choose c in this way.

    Losses give norms from below 1 to 100. At a fixed c, the large ones all lie at the edge.

    Args:
        embeddings: `[examples, dim]` tangent vectors.
        typical_norm: At 0.5 the ball is nearly flat, and at 2.5 strongly curved.

    Returns:
        The scalar c.

    Examples:
        >>> round(float(curvature_for(jnp.array([[3.0, 4.0], [0.0, 5.0]]))), 4)
        0.01
    """
    if isinstance(typical_norm, numbers.Real):
        require(0 < typical_norm < math.inf, "typical_norm", typical_norm, "above 0")
    mean_square = jnp.mean(euclidean.norm(embeddings) ** 2)
    return typical_norm**2 / jnp.maximum(mean_square, 1e-12)


def distance_from_tangents(u: ArrayLike, v: ArrayLike, c: ArrayLike = 1.0) -> jax.Array:
    """`distance(expmap0(u), expmap0(v))`, accurate at any norm. Leading axes broadcast.

    With a = 2√c |u|, b = 2√c |v|, and û, v̂ the directions:

        sinh²(√c d / 2) = sinh²((a − b) / 2) + sinh a sinh b |û − v̂|² / 4

    A vector of zeros has no direction, and gets the gradient 0.

    Args:
        u: `[..., dim]` tangent vectors at the origin.
        v: `[..., dim]` tangent vectors at the origin.
        c: The ball's curvature is −c.

    Returns:
        `[...]` distances.

    Examples:
        >>> float(distance_from_tangents(jnp.array([500.0, 0.0]), jnp.array([-500.0, 0.0])))
        2000.0
    """
    u, v = as_floats(u, v)
    length_u, length_v, step = euclidean.norm(u), euclidean.norm(v), u - v
    # Both differences come from u − v, which is exact for close points.
    inverse_sum = sphere.inverse_length(length_u + length_v)
    gap = jnp.sum(step * (u + v), axis=-1) * inverse_sum
    sideways = 2 * step - gap[..., None] * (sphere.normalize(u) + sphere.normalize(v))
    squares = jnp.sum(sideways**2, axis=-1)
    collinear = squares <= (8 * jnp.finfo(u.dtype).eps) ** 2 * jnp.sum(step**2, axis=-1)
    chord_squared = jnp.where(collinear, 0, squares * inverse_sum * inverse_sum)

    root = curvature_root(c, u)
    radial = root * jnp.abs(gap)
    log_sinhs = _log_sinh(2 * root * length_u) + _log_sinh(2 * root * length_v)
    log_angular = log_sinhs + safe_log(chord_squared / 4)
    excess = jax.lax.stop_gradient(jax.nn.relu(jnp.maximum(radial, log_angular / 2) - _ASYMPTOTIC))
    squared_sinh = _sinh_over_exp(radial, excess) ** 2 + jnp.exp(log_angular - 2 * excess)
    return 2 * (jnp.arcsinh(safe_sqrt(squared_sinh)) + excess) / root


def pairwise_distance_from_tangents(u: ArrayLike, v: ArrayLike, c: ArrayLike = 1.0) -> jax.Array:
    """`distance_from_tangents` from each of `u`, `[n, dim]`, to each of `v`, as `[n, m]`.

    Equal points are exactly 0 apart. In float32, directions 0.001 rad apart keep four digits, and
    those within 2e-5 rad count as the same.

    Args:
        u: `[n, dim]` tangent vectors at the origin.
        v: `[m, dim]` tangent vectors at the origin.
        c: The ball's curvature is −c.

    Returns:
        `[n, m]` distances.

    Examples:
        >>> v = jnp.array([[1.0, 0.0], [3.0, 0.0]])
        >>> round(float(pairwise_distance_from_tangents(v, v)[0, 1]), 4)
        4.0
    """
    u, v = euclidean.checked_matrices(u, v)
    root = curvature_root(c, u)
    p, q, chord_squared = _polar(u, v, root)
    equal = same_rows(u, v) & (chord_squared <= 1e-5)
    return jnp.where(equal, 0, _from_polar(p, q, chord_squared)) * (1 / root)


def pairwise_lower_bound(u: jax.Array, v: jax.Array, c: ArrayLike) -> jax.Array:
    """`pairwise_distance_from_tangents`, less what the rounding of norms and directions may add."""
    root, slack = curvature_root(c, u), 8 * jnp.finfo(u.dtype).eps
    p, q, chord_squared = _polar(u, v, root)
    least = _from_polar(p, q, jax.nn.relu(safe_sqrt(chord_squared) - slack) ** 2)
    return jax.nn.relu(least - slack * (p + q)) * (1 / root)


def _polar(u: jax.Array, v: jax.Array, root: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """√c |u| as a column, √c |v| as a row, and |û − v̂|² for all pairs."""
    p, q = root * euclidean.norm(u, keepdims=True), root * euclidean.norm(v, keepdims=True).T
    return p, q, euclidean.pairwise_squared_distance(sphere.normalize(u), sphere.normalize(v))


def _from_polar(p: jax.Array, q: jax.Array, chord_squared: jax.Array) -> jax.Array:
    """√c d, from the parts that `_polar` gives."""
    # Every exponential is a point's own, so that a pair costs only products and one logarithm.
    (excess_u, sinh_p, decay_p, sinh_a), (excess_v, sinh_q, decay_q, sinh_b) = map(_factors, (p, q))
    squared_sinh = (sinh_p * decay_q - decay_p * sinh_q) ** 2 + sinh_a * sinh_b * chord_squared / 4
    apart = twice_asinh_of_root(squared_sinh) + 2 * (excess_u + excess_v)
    collinear = chord_squared <= 8 * jnp.finfo(p.dtype).eps ** 1.5
    return jnp.where(collinear, 2 * jnp.abs(p - q), apart)


def _factors(p: jax.Array) -> tuple[jax.Array, ...]:
    """The excess e that would overflow; sinh p and exp(−p) over exp e; and sinh 2p over exp 2e."""
    # A product has four such exponentials, and small gradients must survive its inverse.
    longest = 0.12 * math.log(jnp.finfo(p.dtype).max)
    excess = jax.lax.stop_gradient(jax.nn.relu(p - longest))
    return (
        excess,
        _sinh_over_exp(p, excess),
        jnp.exp(-p - excess),
        _sinh_over_exp(2 * p, 2 * excess),
    )


def midpoint_from_tangents(
    v: ArrayLike, weights: ArrayLike | None = None, c: ArrayLike = 1.0
) -> jax.Array:
    """`logmap0(einstein_midpoint(expmap0(v), weights))`, accurate at any norm.

    Args:
        v: `[points, dim]` tangent vectors.
        weights: `[points]`, none negative. By default all are equal.
        c: The ball's curvature is −c.

    Returns:
        The midpoint's `[dim]` tangent vector; zeros if all weights are 0.

    Examples:
        >>> round(float(midpoint_from_tangents(jnp.array([[10.0, 0.0], [90.0, 0.0]]))[0]), 3)
        50.0
    """
    (v,) = as_floats(v)
    weights = jnp.ones(v.shape[:1], v.dtype) if weights is None else jnp.asarray(weights, v.dtype)
    if v.ndim != 2 or weights.shape != v.shape[:1]:
        raise ValueError(f"Expected [points, dim] and [points], got {v.shape}, {weights.shape}.")
    left_out = weights == 0
    log_weights = jnp.log(jnp.where(left_out, 1, weights))
    points, groups = jnp.where(left_out[:, None], 0, v), left_out[:, None].astype(jnp.int32)
    return group_midpoints(points, groups, 1, c, log_weights[:, None])[0]


def group_midpoints(
    v: jax.Array, groups: jax.Array, count: int, c: ArrayLike, log_weights: ArrayLike = 0.0
) -> jax.Array:
    """The `[count, dim]` midpoints of groups of the points `v`, as tangent vectors.

    Point i is in each group that `groups[i]` lists; an entry of `count` stands for none.

    With a = 2√c |v|, a group's midpoint lies along M = Σ w sinh(a) v̂, and its own a is
    asinh(|M| / Q), where Q² = (Σ w cosh a)² − |M|². That difference cancels, so it is taken as
    Q² = E (E + 2S) + S V, with E = Σ w exp(−a), S = Σ w sinh a and V = Σ w sinh(a) |v̂ − M/S|².
    """

    def total(values: jax.Array) -> jax.Array:
        return jnp.zeros((count + 1, *values.shape[2:]), v.dtype).at[groups].add(values)

    def peak(logs: jax.Array) -> jax.Array:
        largest = jnp.full(count + 1, -jnp.inf, v.dtype).at[groups].max(jax.lax.stop_gradient(logs))
        return jnp.where(jnp.isneginf(largest), 0, largest)

    def log_total(logs: jax.Array) -> jax.Array:
        largest = peak(logs)
        return largest + safe_log(total(jnp.exp(logs - largest[groups])))

    root = curvature_root(c, v)
    a = jnp.broadcast_to(2 * root * euclidean.norm(v, keepdims=True), groups.shape)
    # All sums are in units of the heaviest point's w exp(a), and directions are measured from its.
    log_unit = peak(a + log_weights)
    log_scale = jnp.asarray(log_weights) - log_unit[groups]
    mass = _sinh_over_exp(a, -log_scale)
    pivots, offsets, squares = _from_heaviest(sphere.normalize(v), groups, peak, a + log_weights)

    s = total(mass)
    drift = total(mass[..., None] * offsets)
    m = s[:, None] * pivots + drift
    # V is the moment about the pivot, less the part of it that is due to the mean's own offset.
    log_moment = log_total(_log_sinh(a) + log_scale + safe_log(squares))
    log_part = safe_log(jnp.sum(drift**2, axis=-1)) - safe_log(s) - log_moment
    log_sv = safe_log(s) + log_moment + safe_log(1 - jnp.exp(jnp.minimum(log_part, 0)))
    log_e = log_total(log_scale - a)
    log_e = jnp.where(total(jnp.ones_like(a)) > 0, log_e, 0)
    log_q = jnp.logaddexp(log_e + jnp.log(jnp.exp(log_e) + 2 * s), log_sv) / 2

    excess = jax.lax.stop_gradient(jax.nn.relu(-log_q - _ASYMPTOTIC))
    inverse_q, length = jnp.exp(-log_q - excess), euclidean.norm(m)
    stretch = inverse_q * odd_ratio(jnp.arcsinh, -1 / 6, length * inverse_q)
    stretch += excess * sphere.inverse_length(length)
    return (stretch[:, None] * m / (2 * root))[:count]


def _from_heaviest(
    directions: jax.Array,
    groups: jax.Array,
    peak: Callable[[jax.Array], jax.Array],
    heaviness: jax.Array,
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Each group's heaviest direction, its members' offsets from that, and their squares."""
    rows = jnp.arange(len(directions), dtype=directions.dtype)[:, None]
    heaviest = peak(jnp.where(heaviness >= peak(heaviness)[groups], rows, 0)).astype(jnp.int32)
    # The result does not depend on the pivot, so no gradient need flow to it.
    pivots = jax.lax.stop_gradient(directions)[heaviest]
    offsets = directions[:, None] - pivots[groups]
    squares = jnp.sum(offsets**2, axis=-1)
    # Rounding error in a direction would otherwise be multiplied by sinh a.
    collinear = squares <= (4 * jnp.finfo(directions.dtype).eps) ** 2
    offsets -= jax.lax.stop_gradient(jnp.where(collinear[..., None], offsets, 0))
    return pivots, offsets, jnp.where(collinear, 0, squares)


def _sinh_over_exp(x: jax.Array, y: jax.Array) -> jax.Array:
    """sinh(x) / exp(y), for x ≥ 0."""
    return jnp.exp(x - y) * -jnp.expm1(-2 * x) / 2


def _log_sinh(x: jax.Array) -> jax.Array:
    return x + safe_log(_sinh_over_exp(x, x))
