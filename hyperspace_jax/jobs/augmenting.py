"""The augmentation that a config asks for, checked against the data."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from hyperspace_jax.clustering.assignment import sample
from hyperspace_jax.data.augment import augment
from hyperspace_jax.data.images import Images
from hyperspace_jax.data.opening import require_pixels
from hyperspace_jax.errors import UserError, require
from hyperspace_jax.geometry import neighbors
from hyperspace_jax.models.encoder import Encoder
from hyperspace_jax.options.table import Config
from hyperspace_jax.registry import described

Augmenter = Callable[[jax.Array, jax.Array], jax.Array]  # (key, inputs) -> inputs
_SPACING_SAMPLE = 2048
_FOR_IMAGES = ("crop_area", "shift", "flip", "color", "gray_fraction")


def make_augmenter(config: Config, encoder: Encoder, inputs: np.ndarray) -> Augmenter:
    _check(config, inputs)
    noise, unit = config.augment.noise, encoder.input_unit()
    if multiple := config.augment.neighbor_noise:
        noise = math.hypot(noise, multiple * spacing(inputs, unit))
    chosen = {name: getattr(config.augment, name) for name in (*_FOR_IMAGES, "color_fraction")}
    if crops_on_host(inputs):
        chosen["crop_area"] = None
    own = config.augment.chosen()

    def augmented(key: jax.Array, batch: jax.Array) -> jax.Array:
        ours = augment(key, batch, noise=noise, unit=unit, **chosen)
        if encoder.takes_integers and ours.dtype != batch.dtype:
            raise UserError(
                "The inputs are integers, which your model gets as they are. Turn off "
                "augment.noise, neighbor_noise and crop_area, or give the inputs as real numbers."
            )
        result = own(jax.random.fold_in(key, 4), ours)
        kind = jnp.integer if encoder.takes_integers else jnp.number
        if getattr(result, "shape", None) != batch.shape or not jnp.issubdtype(result.dtype, kind):
            raise UserError(
                f'The augmentation "{own.name}" returned {described(result)}. Return an array like '
                f"its inputs, which are {described(ours)}."
            )
        return result

    return augmented


def crops_on_host(inputs: np.ndarray) -> bool:
    return isinstance(inputs, Images)


def spacing(inputs: np.ndarray, unit: np.ndarray) -> float:
    """The median distance to the nearest neighbour, over the root of the number of features.

    A sample of fixed size keeps it from shrinking as a data set grows.
    """
    few = np.asarray(inputs[sample(len(inputs), _SPACING_SAMPLE, seed=0)]) / unit
    distinct = np.unique(few.reshape(len(few), -1), axis=0)
    if len(distinct) < 2:
        return 0.0
    distance = np.median(neighbors.nearest(distinct, k=1).distances)
    return float(f"{distance / math.sqrt(distinct.shape[1]):.3g}")  # The same on any device.


def _check(config: Config, inputs: np.ndarray) -> None:
    input_shape = inputs.shape[1:]
    for name in _FOR_IMAGES:
        if getattr(config.augment, name) and len(input_shape) == 1:
            raise UserError(
                f"augment.{name} is for images, but each example is a vector of {input_shape[0]} "
                "values. Turn it off, or reshape the data to (examples, height, width, channels)."
            )
    if not config.augment.color:
        config.refuse_unless_default(["augment.color_fraction"], "augment.color is unset.")
    if config.augment.color or config.augment.gray_fraction:
        require_pixels(inputs, "Changing colours", "The data")
    shift, side = config.augment.shift, min(input_shape[:2])
    require(shift < side, "augment.shift", shift, f"below the images' side of {side} pixels")
