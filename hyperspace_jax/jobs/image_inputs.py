"""What a config says about images: their shape, pretrained weights and OOD sets."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from hyperspace_jax.config import options
from hyperspace_jax.data import arrays, opening, sources
from hyperspace_jax.data.images import Framing, Images, Listed
from hyperspace_jax.errors import UserError
from hyperspace_jax.models import weight_files

_FOR_FILES = ("data.image_size", "data.center_crop")


def weights_of(settings: options.Settings) -> weight_files.Pretrained | None:
    name = settings["model.pretrained"]
    return None if name is None else weight_files.find(name)


def fitted_to_weights(
    settings: options.Settings, inputs: np.ndarray
) -> tuple[options.Settings, Framing | None]:
    """Arrays are resized to pretrained weights' own size, unless the config names another."""
    framing, weights = opening.framing_of(inputs), weights_of(settings)
    if weights is None:
        return settings, framing
    opening.require_pixels(inputs, "model.pretrained", "The data")
    reason = "pretrained weights bring their own scaling. Leave it out."
    options.refuse_unless_default(settings, ["data.standardize"], reason)
    if settings["model.input_size"] is None and settings["data.image_size"] is None:
        side = weights.framing.height
        settings = settings | {
            "model.input_size": None if inputs.shape[1:3] == (side,) * 2 else side
        }
    return settings, framing


def opened(
    given: arrays.Arrays, source: str, settings: options.Settings, framing: Framing | None
) -> dict[str, Any]:
    """The arrays with the sets of `ood.sets`, and with all stored images in one shape."""
    shape = None
    if opening.has_images(given):
        framing = framing or _framing(given, source, settings)
    else:
        reason = f"{source} holds arrays. To resize them, set model.input_size."
        options.refuse_unless_default(settings, _FOR_FILES, reason)
        if settings["ood.sets"] and "x_train" in given:
            rows = arrays.as_inputs(given["x_train"], f"{source}: x_train")
            framing, shape = opening.framing_of(rows), rows.shape[1:]
    given = dict(given)
    for name in settings["ood.sets"]:
        key = f"x_ood_{name.partition(':')[0] if sources.is_tfds(name) else Path(name).stem}"
        if key in given:
            raise UserError(f'ood.sets: two OOD sets are named "{key[6:]}". Rename one.')
        given[key] = _ood_set(name, settings["data.tfds_dir"], framing)
    if framing is None or not opening.has_images(given):
        options.refuse_unless_default(settings, ["data.skip_unreadable"], "no image is read.")
        return given
    return opening.framed_arrays(given, framing, shape, skip=settings["data.skip_unreadable"])


def _framing(given: arrays.Arrays, source: str, settings: options.Settings) -> Framing:
    side, keep = (settings[name] for name in _FOR_FILES)
    if weights := weights_of(settings):
        framing = weights.framing
    else:
        framing = Framing(side, side) if side else opening.own_framing(given, source)
    height, width = (side, side) if side else (framing.height, framing.width)
    return dataclasses.replace(framing, height=height, width=width, keep=keep or framing.keep)


def _ood_set(name: str, tfds_dir: str | None, framing: Framing | None) -> Any:
    rows = sources.read_unseen(name, tfds_dir)
    if framing is None and isinstance(rows, Images):
        raise UserError(f"ood.sets: {name} holds images, and the data does not. Leave it out.")
    if framing is None or isinstance(rows, Images):
        return rows
    opening.require_pixels(rows := arrays.as_inputs(rows, name), "ood.sets", name)
    return Images.of(Listed(rows, name))
