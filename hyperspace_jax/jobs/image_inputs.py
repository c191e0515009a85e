"""What a config says about images: their shape, pretrained weights and OOD sets."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from hyperspace_jax.data import arrays, opening, sources
from hyperspace_jax.data.images import Images, Listed, ResizeCrop
from hyperspace_jax.errors import UserError
from hyperspace_jax.models import weight_files
from hyperspace_jax.options.table import Config
from hyperspace_jax.tables.column_spec import DEFAULT_COLUMNS, ColumnSpec

_FOR_FILES = ("data.image_size", "data.center_crop")


def weights_of(config: Config) -> weight_files.Pretrained | None:
    name = config.model.pretrained
    return None if name is None or config.init_from else weight_files.find(name)


def fitted_to_weights(config: Config, inputs: np.ndarray) -> Config:
    """Arrays are resized to pretrained weights' own size, unless the config names another."""
    if (weights := weights_of(config)) is None:
        return config
    opening.require_pixels(inputs, "model.pretrained", "The data")
    reason = "pretrained weights bring their own scaling. Leave it out."
    config.refuse_unless_default(["data.standardize"], reason)
    side, is_sized = weights.resize_crop.height, config.model.input_size or config.data.image_size
    fits = inputs.shape[1:3] == (side, side)
    return config if is_sized or fits else config.with_({"model.input_size": side})


def opened(
    given: arrays.Arrays,
    source: str,
    config: Config,
    resize_crop: ResizeCrop | None,
    column_spec: ColumnSpec,
) -> dict[str, Any]:
    """The arrays with the sets of `ood.sets`, and with all stored images in one shape."""
    shape = None
    if opening.has_images(given):
        resize_crop = resize_crop or _resize_crop(given, source, config)
    else:
        reason = f"{source} holds arrays. To resize them, set model.input_size."
        config.refuse_unless_default(_FOR_FILES, reason)
        if config.ood.sets and "x_train" in given and "feature_names" not in given:
            inputs = arrays.as_inputs(given["x_train"], f"{source}: x_train")
            resize_crop, shape = opening.resize_crop_of(inputs), inputs.shape[1:]
    given, names = dict(given), tuple(map(str, given.get("feature_names", ())))
    column_spec = (
        DEFAULT_COLUMNS
        if column_spec.as_released
        else dataclasses.replace(column_spec, features=names)
    )
    for name in config.ood.sets:
        key = f"x_ood_{name_of_set(name)}"
        if key in given:
            raise UserError(f'ood.sets: two OOD sets are named "{key[6:]}". Rename one.')
        given[key] = _ood_set(name, config.data.tfds_dir, resize_crop, column_spec)
    if resize_crop is None or not opening.has_images(given):
        config.refuse_unless_default(["data.skip_unreadable"], "no image is read.")
        return given
    return opening.framed_arrays(given, resize_crop, shape, skip=config.data.skip_unreadable)


def name_of_set(source: str) -> str:
    return source.partition(":")[0] if sources.is_tfds(source) else Path(source).stem


def _resize_crop(given: arrays.Arrays, source: str, config: Config) -> ResizeCrop:
    side, keep = config.data.image_size, config.data.center_crop
    if weights := weights_of(config):
        resize_crop = weights.resize_crop
    else:
        resize_crop = ResizeCrop(side, side) if side else opening.own_resize_crop(given, source)
    height, width = (side, side) if side else (resize_crop.height, resize_crop.width)
    return dataclasses.replace(
        resize_crop, height=height, width=width, keep=keep or resize_crop.keep
    )


def _ood_set(
    name: str, tfds_dir: str | None, resize_crop: ResizeCrop | None, column_spec: ColumnSpec
) -> Any:
    inputs = sources.read_unseen(name, tfds_dir, column_spec)
    if resize_crop is None and isinstance(inputs, Images):
        raise UserError(f"ood.sets: {name} holds images, and the data does not. Leave it out.")
    if resize_crop is None or isinstance(inputs, Images):
        return inputs
    opening.require_pixels(inputs := arrays.as_inputs(inputs, name), "ood.sets", name)
    return Images.of(Listed(inputs, name))
