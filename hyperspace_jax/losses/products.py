"""The large product of a loss, at the precision that was asked for. Internal."""

import jax
import jax.numpy as jnp

from hyperspace_jax.geometry.numerics import inner_products

PRECISIONS = ("float32", "bfloat16")


def products(x: jax.Array, y: jax.Array, precision: str) -> jax.Array:
    """`[..., dim]` with `[rows, dim]` gives `[..., rows]`, in the type of `x`."""
    if precision not in PRECISIONS:
        raise ValueError(f'precision must be "float32" or "bfloat16", but is {precision!r}.')
    if precision == "float32":
        return inner_products(x, y.astype(x.dtype))
    return _narrow(x, y).astype(x.dtype)


def product_changes(
    x: jax.Array, y: jax.Array, dx: jax.Array, dy: jax.Array, precision: str
) -> jax.Array:
    """The tangent of `products`."""
    if precision == "float32":
        return products(dx, y, precision) + products(x, dy, precision)
    # A gradient has the type of what it belongs to. Only a bfloat16 tangent has bfloat16 products.
    return (_rounded(dx, y, jnp.bfloat16) + _rounded(x, dy, jnp.bfloat16)).astype(x.dtype)


@jax.custom_jvp
def _narrow(x: jax.Array, y: jax.Array) -> jax.Array:
    # Not `DotAlgorithmPreset.BF16_BF16_F32`, which a CPU ignores for some shapes and refuses for
    # others.
    return _rounded(x, y, jnp.float32)


@_narrow.defjvp
def _narrow_tangent(primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    (x, y), (dx, dy) = primals, tangents
    return _narrow(x, y), product_changes(x, y, dx, dy, "bfloat16").astype(jnp.float32)


def _rounded(x: jax.Array, y: jax.Array, result: type) -> jax.Array:
    x, y = x.astype(jnp.bfloat16), y.astype(jnp.bfloat16)
    axes = ((x.ndim - 1,), (1,)), ((), ())
    return jax.lax.dot_general(x, y, axes, jax.lax.Precision.DEFAULT, result)
