"""Random changes to a batch, made on the device inside the training step."""

from __future__ import annotations

import functools

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from hyperspace_jax.data import colors, crops
from hyperspace_jax.registry.parts import Part, Registry


def augment(
    key: jax.Array,
    inputs: jax.Array,
    *,
    shift: int,
    flip: bool,
    noise: float,
    unit: ArrayLike,
    crop_area: float | None = None,
    color: tuple[float, ...] = (),
    color_fraction: float = 1.0,
    gray_fraction: float = 0.0,
) -> jax.Array:
    """Changes each example of `inputs` on its own.

    Args:
        key: The same key gives the same result on any number of devices.
        inputs: `[batch, ...]`. For all but noise, axes 1 and 2 must be height and width.
        shift: Images move by up to this many pixels each way; zeros fill the gap.
        flip: Whether to mirror half of the images, left to right.
        noise: Standard deviation of added Gaussian noise, as a multiple of `unit`.
        unit: The inputs' own scale, which broadcasts against an example.
        crop_area: The least fraction of an image that a random resized crop covers.
        color: The most that brightness, contrast, saturation and hue change.
        color_fraction: The probability that an image's colours change.
        gray_fraction: The probability that an image loses its colour.
    """
    shift_key, flip_key, noise_key = jax.random.split(key, 3)
    crop_key, color_key = jax.random.split(jax.random.fold_in(key, 3))
    if crop_area:
        draws = jax.random.uniform(crop_key, (len(inputs), *crops.DRAWS))
        inputs = jax.vmap(functools.partial(_cropped, crop_area))(inputs, draws)
    if shift:
        offsets = jax.random.randint(shift_key, (len(inputs), 2), 0, 2 * shift + 1)
        inputs = jax.vmap(lambda image, offset: _shifted(image, offset, shift))(inputs, offsets)
    if flip:
        mirrored = jax.random.bernoulli(flip_key, shape=(len(inputs),) + (1,) * (inputs.ndim - 1))
        inputs = jnp.where(mirrored, inputs[:, :, ::-1], inputs)
    if color or gray_fraction:
        recolor = functools.partial(_recolored, color, color_fraction, gray_fraction)
        inputs = jax.vmap(recolor)(inputs, jax.random.uniform(color_key, (len(inputs), 6)))
    if noise:
        inputs = inputs + noise * unit * jax.random.normal(noise_key, inputs.shape, jnp.float32)
    return inputs


def _cropped(least_area: float, image: jax.Array, draws: jax.Array) -> jax.Array:
    corner, far_corner = crops.box(draws, 1.0, least_area).reshape(2, 2)[:, ::-1]
    zoom = 1 / (far_corner - corner)
    offset = -corner * zoom * jnp.array(image.shape[:2])
    pixels = image.astype(jnp.float32)
    return jax.image.scale_and_translate(pixels, image.shape, (0, 1), zoom, offset, "linear")


def _shifted(image: jax.Array, offset: jax.Array, shift: int) -> jax.Array:
    channel_axes = image.ndim - 2
    padded = jnp.pad(image, [(shift, shift)] * 2 + [(0, 0)] * channel_axes)
    corner = jnp.pad(offset, (0, channel_axes))
    return jax.lax.dynamic_slice(padded, list(corner), image.shape)


def _recolored(
    most: tuple[float, ...], p: float, gray_fraction: float, image: jax.Array, draws: jax.Array
) -> jax.Array:
    pixels = jnp.atleast_3d(image).astype(jnp.float32)
    if most:
        pixels = colors.adjusted(pixels, (draws[4] < p) * jnp.array(most) * (2 * draws[:4] - 1))
    return jnp.where(draws[5] < gray_fraction, colors.gray(pixels), pixels).reshape(image.shape)


def none(key: jax.Array, inputs: jax.Array) -> jax.Array:
    return inputs


AUGMENTATIONS = Registry("augmentation", {"none": none}, 2, "a function of (key, inputs)")


def register_augmentation(name: str, augmentation: Part) -> Part:
    """Makes an augmentation available as `config.augment.name = name`, and returns it.

    It runs inside the jitted step, after any of the built-in changes that the config asks for.

    Args:
        name: Its name in configs and run folders. Registering it again replaces it.
        augmentation: `(key, inputs, **options) -> inputs`, for a whole batch in the data's own
            units. Its further parameters become config options, and need defaults.

    Returns:
        The part, unchanged.

    Examples:
        >>> def jitter(key, inputs, *, size=0.1):
        ...     return inputs + size * jax.random.normal(key, inputs.shape)
        >>> _ = register_augmentation("jitter", jitter)
    """
    return AUGMENTATIONS.register(name, augmentation)
