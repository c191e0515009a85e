"""The augmentation that a config asks for, checked against the data."""

import functools
import math
from collections.abc import Callable

import jax
import numpy as np

from hyperspace_jax.clustering.assignment import sample
from hyperspace_jax.config import options
from hyperspace_jax.data.augment import augment
from hyperspace_jax.data.images import Images
from hyperspace_jax.data.opening import require_pixels
from hyperspace_jax.errors import UserError, require
from hyperspace_jax.geometry import neighbors

Augmenter = Callable[[jax.Array, jax.Array], jax.Array]  # (key, inputs) -> inputs
_SPACING_ROWS = 2048
_FOR_IMAGES = ("crop_area", "shift", "flip", "color", "gray_fraction")


def make_augmenter(settings: options.Settings, unit: np.ndarray, inputs: np.ndarray) -> Augmenter:
    """`unit` is the std that the network divides its inputs by."""
    _check(settings, inputs)
    noise = settings["augment.noise"]
    if multiple := settings["augment.neighbor_noise"]:
        noise = math.hypot(noise, multiple * spacing(inputs, unit))
    chosen = {name: settings[f"augment.{name}"] for name in (*_FOR_IMAGES, "color_fraction")}
    if crops_on_host(inputs):
        chosen["crop_area"] = None
    return functools.partial(augment, noise=noise, unit=unit, **chosen)


def crops_on_host(inputs: np.ndarray) -> bool:
    return isinstance(inputs, Images)


def spacing(inputs: np.ndarray, unit: np.ndarray) -> float:
    """The median distance to the nearest neighbour, over the root of the number of features.

    A sample of fixed size keeps it from shrinking as a data set grows.
    """
    rows = np.asarray(inputs[sample(len(inputs), _SPACING_ROWS, seed=0)]) / unit
    distinct = np.unique(rows.reshape(len(rows), -1), axis=0)
    if len(distinct) < 2:
        return 0.0
    distance = np.median(neighbors.nearest(distinct, k=1).distances)
    return float(f"{distance / math.sqrt(distinct.shape[1]):.3g}")  # The same on any device.


def _check(settings: options.Settings, inputs: np.ndarray) -> None:
    input_shape = inputs.shape[1:]
    for name in map("augment.{}".format, _FOR_IMAGES):
        if settings[name] and len(input_shape) == 1:
            raise UserError(
                f"{name} is for images, but each example is a vector of {input_shape[0]} values. "
                "Turn it off, or reshape the data to (examples, height, width, channels)."
            )
    if not settings["augment.color"]:
        options.refuse_unless_default(
            settings, ["augment.color_fraction"], "augment.color is unset."
        )
    if settings["augment.color"] or settings["augment.gray_fraction"]:
        require_pixels(inputs, "Changing colours", "The data")
    shift, side = settings["augment.shift"], min(input_shape[:2])
    require(shift < side, "augment.shift", shift, f"below the images' side of {side} pixels")
