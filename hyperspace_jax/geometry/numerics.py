"""The floating-point rules that all geometry and losses share. Internal."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike


def as_floats(*arrays: ArrayLike) -> list[jax.Array]:
    """Casts to one float type: float32, or float64 if any input has it."""
    converted = [jnp.asarray(array) for array in arrays]
    dtype = jnp.result_type(jnp.float32, *converted)
    return [array.astype(dtype) for array in converted]


def inner_products(x: jax.Array, y: jax.Array) -> jax.Array:
    """`[..., dim]` with `[rows, dim]` gives `[..., rows]`.

    TPUs would otherwise multiply float32 in bfloat16, and GPUs in TF32.
    """
    return jnp.einsum("...d,rd->...r", x, y, precision=jax.lax.Precision.HIGHEST)


def safe_sqrt(squares: jax.Array) -> jax.Array:
    """The square root, with value and gradient 0 at and below 0. NaN stays NaN."""
    vanishes = squares <= 0
    return jnp.where(vanishes, 0, jnp.sqrt(jnp.where(vanishes, 1, squares)))


def same_rows(x: jax.Array, y: jax.Array) -> jax.Array:
    """`[len(x), len(y)]`: whether two rows hold the same bits, judged by a 32-bit hash."""
    return _row_hashes(x)[:, None] == _row_hashes(y)[None, :]


def _row_hashes(rows: jax.Array) -> jax.Array:
    words = jax.lax.bitcast_convert_type(jax.lax.stop_gradient(rows), jnp.uint32)
    words = jax.lax.collapse(words, 1)  # A float64 is two words.
    mixed = words + jnp.arange(words.shape[1], dtype=jnp.uint32) * jnp.uint32(0x9E3779B9)
    for multiplier in (0x85EBCA6B, 0xC2B2AE35):  # MurmurHash3's constants.
        mixed = (mixed ^ (mixed >> 15)) * jnp.uint32(multiplier)
    return (mixed ^ (mixed >> 16)).sum(axis=1, dtype=jnp.uint32)
