"""Reads TensorFlow Datasets by name. Only preparing one needs TensorFlow."""

import contextlib
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from hyperspace_jax.data import tensorflow_devices, tfds_folders, tfds_preparing
from hyperspace_jax.data.images import MAX_BYTES, Images
from hyperspace_jax.data.tfds_preparing import IMAGENET100, INSTALL
from hyperspace_jax.data.tfds_stream import Examples
from hyperspace_jax.errors import UserError, listing
from hyperspace_jax.io import files
from hyperspace_jax.trees.reading import leaves

MAX_HELD_BYTES = 2**30  # Images of one size are held in memory up to this, and else streamed.


def read(name: str, tfds_dir: str | None) -> dict[str, Any]:
    """Reads `name[/config][:version]`, first downloading and preparing it if need be."""
    with tensorflow_devices.hidden(), _opened(name, tfds_dir) as builder:
        arrays = _read_splits(builder, name)
    return _imagenet100(arrays) if name == IMAGENET100 else arrays


def read_unseen(name: str, tfds_dir: str | None) -> Images:
    """The images that `read` gives as test examples, or else those of the training split."""
    with tensorflow_devices.hidden(), _opened(name, tfds_dir) as builder:
        key = (builder.info.supervised_keys or ("image",))[0]
        if key not in builder.info.features or not _is_image(builder.info.features[key]):
            raise UserError(f'The TFDS data set "{name}" has no images. Save its examples as .npz.')
        is_part = name == IMAGENET100  # Which takes labels to pick.
        choices = (_test_split(builder), "train", *(() if is_part else ("test",)))
        examples = Examples(builder, _prepared_splits(builder, choices)[0], key)
        if not is_part:
            return Images.of(examples)
        whole = {"x_test": Images.of(examples), "y_test": examples.labels("label")}
        return _imagenet100(whole | {"class_names": builder.info.features["label"].names})["x_test"]


@contextlib.contextmanager
def _opened(name: str, tfds_dir: str | None) -> Iterator[Any]:
    import tensorflow_datasets as tfds  # Slow to import, and most runs do without.

    tfds_preparing.prepare([name], [], tfds_dir)
    root = tfds_folders.root_of(tfds_dir)
    if not (folder := tfds_folders.find(tfds_preparing.stored_as(name), root)):
        raise UserError(f'The folder of "{name}" in {root} is not whole. Remove it, and try again.')
    _refuse_foreign_features(folder)
    try:
        yield tfds.builder_from_directory(folder)
    except UserError:
        raise
    except NotImplementedError as error:
        raise UserError(
            f"{folder} is not in ArrayRecord format. Set data.tfds_dir to another folder, to "
            "prepare it again there."
        ) from error
    except ImportError as error:
        raise UserError(
            f'Reading the TFDS data set "{name}" needs TensorFlow. {INSTALL}.'
        ) from error
    except (OSError, RuntimeError, ValueError) as error:
        if "Too many open files" in str(error):
            raise UserError(
                f"{folder} has more files than may be open. Raise ulimit -n."
            ) from error
        raise UserError(
            f"{folder} is damaged ({error}). Remove it, to prepare it again."
        ) from error


def _refuse_foreign_features(folder: Path) -> None:
    """TFDS imports whatever module a data set names as a feature's type."""
    description = json.dumps(files.read_json(folder / "features.json"))
    named = re.findall(r'"(?:pythonClassName|python_class_name|type)": "([^"]*)"', description)
    if foreign := [name for name in named if not name.startswith("tensorflow_datasets.core.")]:
        raise UserError(
            f"{folder} names the feature type {foreign[0]}, and opening it would import that "
            "code. Load it yourself, and save the arrays as .npz."
        )


def _read_splits(builder: Any, name: str) -> dict[str, Any]:
    info = builder.info
    keys = info.supervised_keys or ("image", "label")
    if not all(isinstance(key, str) and key in info.features for key in keys):
        raise UserError(
            f'The TFDS data set "{name}" has the features {listing(info.features)}, and does not '
            "mark one input and one label. Save the two that you want as .npz."
        )
    inputs, labels = (info.features[key] for key in keys[:2])
    splits = {"train": "train", "validation": "val", _test_split(builder): "test"}
    splits = {split: splits[split] for split in _prepared_splits(builder, splits)}
    count = sum(info.splits[split].num_examples for split in splits)
    has_one_shape = isinstance(inputs.shape, tuple) and inputs.shape and all(inputs.shape)
    size = np.inf
    if has_one_shape:
        size = count * np.prod(inputs.shape) * np.dtype(inputs.np_dtype).itemsize
    streams = _is_image(inputs) and size > MAX_HELD_BYTES
    if not streams and size > MAX_BYTES:
        raise UserError(
            f'The inputs of the TFDS data set "{name}" are neither images nor arrays of one shape '
            f"within {MAX_BYTES // 2**30} GiB. Save those that you want as .npz."
        )

    arrays: dict[str, Any] = {}
    if hasattr(labels, "names"):
        arrays["class_names"] = np.array(labels.names)
    for split, ours in splits.items():
        if streams:
            examples = Examples(builder, split, keys[0])
            arrays |= {f"x_{ours}": Images.of(examples), f"y_{ours}": examples.labels(keys[1])}
            continue
        source = builder.as_data_source(split)
        x = np.empty((len(source), *inputs.shape), inputs.np_dtype)
        y = np.empty(len(source), labels.np_dtype)
        for at, example in enumerate(source):
            x[at], y[at] = example[keys[0]], example[keys[1]]
        arrays |= {f"x_{ours}": x, f"y_{ours}": y}
    return arrays


def _prepared_splits(builder: Any, wanted: Iterable[str]) -> list[str]:
    if found := [split for split in wanted if split in builder.info.splits]:
        return found
    raise UserError(
        f"{builder.data_dir} has no train, validation or labelled test split, only "
        f"{listing(builder.info.splits)}. Prepare it again with one, or save its examples as .npz."
    )


def _is_image(feature: Any) -> bool:
    import tensorflow_datasets as tfds

    return isinstance(feature, tfds.features.Image) and feature.np_dtype == np.uint8


def _test_split(builder: Any) -> str:
    """The split to test on: `validation` where test labels are withheld, as ImageNet's are."""
    info = builder.info
    if "test" in info.splits:
        key = (info.supervised_keys or ("image", "label"))[1]
        if not np.array_equal(builder.as_data_source("test")[0].get(key), -1):
            return "test"
    return "validation" if "validation" in info.splits else ""


def _imagenet100(whole: dict[str, Any]) -> dict[str, Any]:
    """The classes of the shipped tree, under its names: a WordNet id, then a word."""
    named = {name.partition("_")[0]: name for name in leaves(IMAGENET100)}
    names = np.array([named.get(wordnet_id, "") for wordnet_id in whole["class_names"]])
    arrays: dict[str, Any] = {}
    for split in (split for split in ("train", "val", "test") if f"y_{split}" in whole):
        labels = names[whole[f"y_{split}"]]
        kept = labels != ""
        arrays |= {f"x_{split}": whole[f"x_{split}"][kept], f"y_{split}": labels[kept]}
    return arrays
