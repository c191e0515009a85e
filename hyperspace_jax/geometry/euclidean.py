"""Lengths and distances in flat space. Coordinates lie along the last axis."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from hyperspace_jax.geometry.numerics import as_floats, inner_products, safe_sqrt, same_rows

__all__ = ["distance", "norm", "pairwise_distance"]


def norm(x: ArrayLike, *, keepdims: bool = False) -> jax.Array:
    """The length of each vector. Its gradient at zero is 0, where the plain norm's is NaN.

    Example:
        >>> float(norm(jnp.array([3.0, 4.0])))
        5.0
    """
    (x,) = as_floats(x)
    return safe_sqrt(jnp.sum(x * x, axis=-1, keepdims=keepdims))


def distance(x: ArrayLike, y: ArrayLike) -> jax.Array:
    """The distance between paired points. Leading axes broadcast."""
    x, y = as_floats(x, y)
    return norm(x - y)


def pairwise_distance(x: ArrayLike, y: ArrayLike) -> jax.Array:
    """The distance from each of `x`, `[n, dim]`, to each of `y`, `[m, dim]`, as `[n, m]`.

    It runs on matrix products, yet equal rows are exactly 0 apart, and in float32 a distance of
    a thousandth of the longest row keeps about four digits.

    Example:
        >>> points = jnp.array([[0.0, 0.0], [3.0, 4.0]])
        >>> pairwise_distance(points, points).tolist()
        [[0.0, 5.0], [5.0, 0.0]]
    """
    x, y = as_floats(x, y)
    if x.ndim != 2 or y.ndim != 2 or x.shape[1] != y.shape[1]:
        raise ValueError(f"Expected shapes [n, dim] and [m, dim], got {x.shape} and {y.shape}.")
    squares = pairwise_squared_distance(x, y)
    # The second test keeps a chance match of hashes from joining distant rows.
    equal = same_rows(x, y) & (squares <= 1e-5 * jnp.sum(x * x, axis=1, keepdims=True))
    return safe_sqrt(jnp.where(equal, 0, squares))


@jax.custom_jvp
def pairwise_squared_distance(x: jax.Array, y: jax.Array) -> jax.Array:
    """|x_i − y_j|² without the cancellation in |x|² + |y|² − 2 x·y. May dip just below 0.

    Each row is split into a part on a coarse grid, whose products are exact, and a small rest.
    Only the rest's terms are rounded: |x − y|² = |h_x − h_y|² + ((h + x) − (h + y))·(r_x − r_y).
    """
    lengths = norm(jnp.concatenate([x, y]))
    longest = jnp.max(lengths, where=jnp.isfinite(lengths), initial=1e-12)
    spacing = jnp.ldexp(
        jnp.ones((), x.dtype), jnp.frexp(longest)[1] - jnp.finfo(x.dtype).nmant // 2
    )

    def split(rows: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        coarse = jnp.round(rows / spacing) * spacing
        return coarse, coarse + rows, rows - coarse

    (coarse_x, sum_x, rest_x), (coarse_y, sum_y, rest_y) = split(x), split(y)
    exact = _outer_sum(coarse_x**2, coarse_y**2) - 2 * inner_products(coarse_x, coarse_y)
    return exact + _products_of_differences(sum_x, sum_y, rest_x, rest_y)


@pairwise_squared_distance.defjvp
def _pairwise_squared_distance_jvp(
    points: tuple[jax.Array, jax.Array], tangents: tuple[jax.Array, jax.Array]
) -> tuple[jax.Array, jax.Array]:
    return pairwise_squared_distance(*points), 2 * _products_of_differences(*points, *tangents)


def _products_of_differences(a: jax.Array, b: jax.Array, p: jax.Array, q: jax.Array) -> jax.Array:
    """(a_i − b_j)·(p_i − q_j) for all i and j."""
    return _outer_sum(a * p, b * q) - (inner_products(a, q) + inner_products(p, b))


def _outer_sum(x: jax.Array, y: jax.Array) -> jax.Array:
    return x.sum(axis=1)[:, None] + y.sum(axis=1)[None, :]
