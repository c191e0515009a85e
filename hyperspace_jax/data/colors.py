"""Changes to the colours of one `[height, width, 1 or 3]` image, with pixels from 0 to 255."""

import jax
import jax.numpy as jnp

_LUMA = (0.299, 0.587, 0.114)


def adjusted(image: jax.Array, changes: jax.Array) -> jax.Array:
    """Adds four fractions in turn: to brightness, contrast and saturation, and of a turn to hue."""
    image = _away_from(0, image, changes[0])
    image = _away_from(gray(image).mean(), image, changes[1])
    if image.shape[-1] == 1:
        return image
    return _hue_turned(_away_from(gray(image), image, changes[2]), changes[3])


def gray(image: jax.Array) -> jax.Array:
    return image if image.shape[-1] == 1 else (image * jnp.array(_LUMA)).sum(-1, keepdims=True)


def _away_from(plain: jax.Array | float, image: jax.Array, fraction: jax.Array) -> jax.Array:
    return jnp.clip(image + fraction * (image - plain), 0, 255)


def _hue_turned(image: jax.Array, turn: jax.Array) -> jax.Array:
    red, green, blue = jnp.split(image, 3, axis=-1)
    value = image.max(axis=-1, keepdims=True)
    chroma = value - image.min(axis=-1, keepdims=True)
    unit = jnp.where(chroma > 0, chroma, 1)
    sixths = jnp.select(
        [red == value, green == value],
        [(green - blue) / unit, 2 + (blue - red) / unit],
        4 + (red - green) / unit,
    )
    sector = (jnp.array([5, 3, 1]) + sixths + 6 * turn) % 6
    return value - chroma * jnp.clip(jnp.minimum(sector, 4 - sector), 0, 1)
