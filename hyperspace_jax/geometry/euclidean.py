"""Lengths and distances in flat space. Coordinates lie along the last axis."""

from __future__ import annotations

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from hyperspace_jax.geometry.numerics import as_floats, inner_products, safe_sqrt, same_rows

__all__ = ["distance", "norm", "pairwise_distance"]

_CLOSE_STEPS = 32  # Of the coarse grid. In float32, that is 1% or so of the longest vector.


def norm(x: ArrayLike, *, keepdims: bool = False) -> jax.Array:
    """The length of each vector. Its gradient at zero is 0, where the plain norm's is NaN.

    Args:
        x: `[..., dim]` vectors.
        keepdims: Whether the last axis stays, with size 1.

    Returns:
        `[...]` lengths, or `[..., 1]` with `keepdims`.

    Examples:
        >>> float(norm(jnp.array([3.0, 4.0])))
        5.0
    """
    (x,) = as_floats(x)
    return safe_sqrt(jnp.sum(x * x, axis=-1, keepdims=keepdims))


def distance(x: ArrayLike, y: ArrayLike) -> jax.Array:
    """The distance between paired points. Leading axes broadcast.

    Args:
        x: `[..., dim]` vectors.
        y: `[..., dim]` vectors.

    Returns:
        `[...]` distances.

    Examples:
        >>> round(float(distance(jnp.zeros(2), jnp.array([3.0, 4.0]))), 4)
        5.0
    """
    x, y = as_floats(x, y)
    return norm(x - y)


def pairwise_distance(x: ArrayLike, y: ArrayLike) -> jax.Array:
    """The distance from each of `x`, `[n, dim]`, to each of `y`, `[m, dim]`, as `[n, m]`.

    It runs on matrix products, yet equal points are exactly 0 apart, and in float32 a distance of
    a thousandth of the longest vector keeps about four digits.

    Args:
        x: `[n, dim]` vectors.
        y: `[m, dim]` vectors.

    Returns:
        `[n, m]` distances.

    Examples:
        >>> points = jnp.array([[0.0, 0.0], [3.0, 4.0]])
        >>> pairwise_distance(points, points).tolist()
        [[0.0, 5.0], [5.0, 0.0]]
    """
    return safe_sqrt(pairwise_squared_distance(*checked_matrices(x, y)))


def checked_matrices(x: ArrayLike, y: ArrayLike) -> tuple[jax.Array, jax.Array]:
    x, y = as_floats(x, y)
    if x.ndim != 2 or y.ndim != 2 or x.shape[1] != y.shape[1]:
        raise ValueError(f"Expected shapes [n, dim] and [m, dim], got {x.shape} and {y.shape}.")
    return x, y


def clip_norm(x: jax.Array, longest: ArrayLike) -> jax.Array:
    """Shortens the vectors that are longer than `longest`."""
    return x * (longest / jnp.maximum(norm(x, keepdims=True), longest))


@jax.custom_jvp
def pairwise_squared_distance(x: jax.Array, y: jax.Array) -> jax.Array:
    """|x_i − y_j|² without the cancellation in |x|² + |y|² − 2 x·y. May dip just below 0.

    Each point is split into a part h on a coarse grid and a rest r. Products of h with h are exact,
    so only the second, small, term is rounded:

        |Δx|² = |Δh|² + Δr·Δ(x + h)

    That is not enough for very close, unequal points. Then r is split again, into m on a finer
    grid and a tiny t. Products of h with m are exact too, at twice the work. `vmap` does both.

        |Δx|² = |Δh|² + 2 Δh·Δm + 2 Δh·Δt + |Δr|²
    """
    lengths = norm(jnp.concatenate([x, y]))
    longest = jnp.max(lengths, where=jnp.isfinite(lengths), initial=1e-12)
    # The finest grid on which the longest vector's square, once rounded, fits the significand.
    exponent = jnp.frexp(1.02 * longest)[1] - (jnp.finfo(x.dtype).nmant + 1) // 2
    spacing = jnp.ldexp(jnp.ones((), x.dtype), exponent)

    def on_grid(points: jax.Array, step: jax.Array) -> jax.Array:
        return jnp.round(points / step) * step

    h = on_grid(x, spacing), on_grid(y, spacing)
    r = x - h[0], y - h[1]
    coarse = _squares_of_differences(*h)

    def in_two_parts() -> jax.Array:
        return coarse + _products_of_differences(*r, x + h[0], y + h[1])

    def in_three_parts() -> jax.Array:
        m = on_grid(r[0], spacing / 256), on_grid(r[1], spacing / 256)
        t = r[0] - m[0], r[1] - m[1]
        exact = coarse + 2 * _products_of_differences(*h, *m)
        return exact + (2 * _products_of_differences(*h, *t) + _squares_of_differences(*r))

    close, same = (spacing * (_CLOSE_STEPS + x.shape[1] ** 0.5)) ** 2, same_rows(x, y)
    squares = jax.lax.cond(jnp.any((coarse < close) & ~same), in_three_parts, in_two_parts)
    # The second test keeps a chance match of hashes from joining distant points.
    return jnp.where(same & (squares < close), 0, squares)


@pairwise_squared_distance.defjvp
def _pairwise_squared_distance_jvp(
    points: tuple[jax.Array, jax.Array], tangents: tuple[jax.Array, jax.Array]
) -> tuple[jax.Array, jax.Array]:
    return pairwise_squared_distance(*points), 2 * _products_of_differences(*points, *tangents)


def _products_of_differences(a: jax.Array, b: jax.Array, p: jax.Array, q: jax.Array) -> jax.Array:
    """(a_i − b_j)·(p_i − q_j) for all i and j."""
    own = jnp.sum(a * p, axis=1)[:, None] + jnp.sum(b * q, axis=1)
    return own - (inner_products(a, q) + inner_products(p, b))


def _squares_of_differences(a: jax.Array, b: jax.Array) -> jax.Array:
    products = inner_products(a, b)
    return (jnp.sum(a * a, axis=1)[:, None] - products) + (jnp.sum(b * b, axis=1) - products)
