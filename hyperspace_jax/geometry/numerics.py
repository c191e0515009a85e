"""The floating-point rules that all geometry and losses share. Internal."""

import hashlib
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from hyperspace_jax.errors import UserError

_MIN_STEPS = 16
_MAX_SCALE = 1e15  # Float32 cannot hold the squares of values far beyond this, or its inverse.


def as_floats(*arrays: ArrayLike) -> list[jax.Array]:
    """Casts to one float type: float32, or float64 if any input has it."""
    converted = [jnp.asarray(array) for array in arrays]
    dtype = jnp.result_type(jnp.float32, *converted)
    return [array.astype(dtype) for array in converted]


def checked_rows(values: object, name: str) -> np.ndarray:
    """Checks on the host for finite `[examples, dim]` values, and returns them in float32."""
    array = _in_float32(values, name)
    refuse_rounding(values, name)
    return checked_scale(array, name)


def _in_float32(values: object, name: str) -> np.ndarray:
    try:
        with np.errstate(over="ignore"):
            array = np.asarray(values, np.float32)
    except (TypeError, ValueError) as error:
        raise UserError(
            f"{name} is not an array of numbers ({error}). Give [examples, dim]."
        ) from error
    return _checked(array, name)


def checked_scale(array: np.ndarray, name: str) -> np.ndarray:
    """Refuses a whole set of examples whose lengths would overflow or vanish."""
    largest = float(max(-array.min(initial=0), array.max(initial=0)))
    if largest > _MAX_SCALE or 0 < largest < 1 / _MAX_SCALE:
        raise UserError(
            f"{name} has values up to {largest:.3g}, whose squares float32 cannot hold. Divide "
            "them all by that number."
        )
    return array


def row_keys(rows: np.ndarray) -> np.ndarray:
    """A 64-bit hash of each row's values. Runs store these, so it must never change."""
    keys = bytearray()
    for start in range(0, len(rows), 1024):
        block = rows[start : start + 1024].reshape(-1, rows[0].size)
        if block.dtype.kind == "f" or (block.dtype == np.uint8 and rows.ndim == 2):
            block = np.where(block == block, block + np.float32(0), np.nan)  # One 0, and one NaN.
            block = block.astype("<f4")
        for row in np.ascontiguousarray(block):
            keys += hashlib.blake2b(row.data, digest_size=8).digest()
    return np.frombuffer(keys, "<u8")


def offsets_of(values: Any, *, steps: int = 4096) -> np.ndarray:
    """Each column's least value, if float32 has fewer `steps` for its range; or else 0."""
    if isinstance(values, jax.Array) or np.ndim(values := np.asarray(values)) != 2:
        return np.zeros(0)
    if values.dtype.kind not in "iuf" or values.itemsize <= 4 or len(values) < _MIN_STEPS:
        return np.zeros(0)
    few = values[:: len(values) // 256 + 1].astype(float)
    with np.errstate(all="ignore"):
        least = np.fmin.reduce(few)
        left = (np.fmax.reduce(few) - least) / (np.abs(least) * np.finfo(np.float32).eps)
    return np.where((left > 1e-5) & (left < steps), least, 0)  # Less is float64's own noise.


def refuse_rounding(values: Any, name: str) -> None:
    """Centring would change angles, so only a run can do that for the user."""
    for at in np.flatnonzero(offsets := offsets_of(values, steps=_MIN_STEPS)):
        raise UserError(
            f"{name}: feature {at + 1} stays so close to {offsets[at]:.7g} that float32 would "
            "round away its differences. Subtract a constant from it, here and in any new data."
        )


def checked_anywhere(values: object, name: str) -> Any:
    """Checks queries row by row. A JAX array stays where it is, and a traced one is trusted."""
    if isinstance(values, jax.Array):
        return _checked(values.astype(jnp.float32), name)
    return _in_float32(values, name)


def _checked(array: Any, name: str) -> Any:
    if array.ndim != 2 or not array.shape[1]:
        raise UserError(f"{name} has shape {array.shape}. Give [examples, dim], even for just one.")
    if isinstance(array, jax.core.Tracer):
        return array
    with jax.ensure_compile_time_eval():  # A traced function may close over the array.
        if isinstance(array, jax.Array):
            is_finite = bool(_is_finite(array))
        else:  # The extremes show any NaN or infinity, with no copy of a large array.
            is_finite = all(np.isfinite([array.min(initial=0), array.max(initial=0)]))
    if not is_finite:
        row = np.isfinite(array).all(axis=1).argmin()
        raise UserError(
            f"{name}, row {row}: a value is NaN or infinite. Remove or fill in the row."
        )
    return array


@jax.jit
def _is_finite(array: jax.Array) -> jax.Array:
    return jnp.isfinite(array).all()


def inner_products(x: jax.Array, y: jax.Array) -> jax.Array:
    """`[..., dim]` with `[rows, dim]` gives `[..., rows]`.

    TPUs would otherwise multiply float32 in bfloat16, and GPUs in TF32.
    """
    return jnp.einsum("...d,rd->...r", x, y, precision=jax.lax.Precision.HIGHEST)


def safe_sqrt(squares: jax.Array) -> jax.Array:
    """The square root, with value and gradient 0 at and below 0. NaN stays NaN."""
    vanishes = squares <= 0
    return jnp.where(vanishes, 0, jnp.sqrt(jnp.where(vanishes, 1, squares)))


def safe_log(x: jax.Array) -> jax.Array:
    """The logarithm, with gradient 0 and a value whose `exp` is 0 at and near 0. NaN stays NaN.

    The value is finite, so that sums and differences of such logarithms never make a NaN.
    """
    vanishes = x <= jnp.finfo(x.dtype).tiny ** 0.8
    return jnp.where(vanishes, -1e30, jnp.log(jnp.where(vanishes, 1, x)))


@jax.custom_jvp
def twice_asinh_of_root(s: jax.Array) -> jax.Array:
    """log(1 + 2s + 2√(s + s²)). On a CPU, `arcsinh` and `log1p` take twice as long."""
    modest = jnp.minimum(s, 1e18)  # Past this, √(s + s²) is s, and s² might overflow.
    x = 2 * (s + safe_sqrt(modest + modest**2) + (s - modest))
    rounded = jnp.abs(1 + x)  # The abs stops XLA from cancelling this 1 against the next.
    return jnp.log(rounded) + (x - (rounded - 1)) / rounded


@twice_asinh_of_root.defjvp
def _twice_asinh_of_root_jvp(
    points: tuple[jax.Array], tangents: tuple[jax.Array]
) -> tuple[jax.Array, jax.Array]:
    (s,), (change,) = points, tangents
    safe = jnp.where(s <= 0, 1, s)
    slope = jnp.where(s <= 0, 0, jax.lax.rsqrt(safe) * jax.lax.rsqrt(1 + safe))
    return twice_asinh_of_root(s), slope * change


def odd_ratio(function: Callable[[jax.Array], jax.Array], cubic: float, r: jax.Array) -> jax.Array:
    """function(r) / r, smooth through 0, for a function that starts as r + cubic r³."""
    small = r < jnp.finfo(r.dtype).eps ** 0.25
    away = jnp.where(small, 1, r)
    return jnp.where(small, 1 + cubic * r**2, function(away) / away)


def same_rows(x: jax.Array, y: jax.Array) -> jax.Array:
    """`[len(x), len(y)]`: whether two rows hold the same bits, going by a 32-bit hash."""
    return _row_hashes(x)[:, None] == _row_hashes(y)[None, :]


def _row_hashes(rows: jax.Array) -> jax.Array:
    words = jax.lax.bitcast_convert_type(jax.lax.stop_gradient(rows), jnp.uint32)
    words = jax.lax.collapse(words, 1)  # A float64 is two words.
    mixed = words + jnp.arange(words.shape[1], dtype=jnp.uint32) * jnp.uint32(0x9E3779B9)
    for multiplier in (0x85EBCA6B, 0xC2B2AE35):  # MurmurHash3's constants.
        mixed = (mixed ^ (mixed >> 15)) * jnp.uint32(multiplier)
    return (mixed ^ (mixed >> 16)).sum(axis=1, dtype=jnp.uint32)
