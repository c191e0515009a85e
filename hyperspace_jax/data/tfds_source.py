"""TensorFlow Datasets by name. Only preparing one needs TensorFlow."""

import contextlib
import importlib.util
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from hyperspace_jax.data.images import MOST_BYTES, Images
from hyperspace_jax.data.tfds_stream import Examples
from hyperspace_jax.errors import UserError, listing, suggest
from hyperspace_jax.io import files
from hyperspace_jax.trees.reading import leaves

MOST_HELD_BYTES = 2**30  # Images of one size are held in memory up to this, and else streamed.
IMAGENET100 = "imagenet100"
_NEEDS_TENSORFLOW = (
    'needs TensorFlow. Install the "tensorflow" extra (in a clone: pip install ".[tensorflow]")'
)


def read(name: str, tfds_dir: str | None) -> dict[str, Any]:
    """Reads `name[/config][:version]`, first downloading and preparing it if need be."""
    if name == IMAGENET100:
        return _imagenet100(read("imagenet2012", tfds_dir))
    with _opened(name, tfds_dir) as builder:
        return _read_splits(builder, name)


def read_unseen(name: str, tfds_dir: str | None) -> Images:
    """The images that `read` gives as test examples, or else those of the training split."""
    with _opened(name, tfds_dir) as builder:
        key = (builder.info.supervised_keys or ("image",))[0]
        if key not in builder.info.features or not _is_image(builder.info.features[key]):
            raise UserError(f'The TFDS data set "{name}" has no images. Save its examples as .npz.')
        split = _test_split(builder) or "train"
        return Images.of(Examples(builder, split, key))


@contextlib.contextmanager
def _opened(name: str, tfds_dir: str | None) -> Iterator[Any]:
    import tensorflow_datasets as tfds  # Slow to import, and most runs do without.

    root = files.any_path(tfds_dir or os.environ.get("TFDS_DATA_DIR", "~/tensorflow_datasets"))
    folder = _find_prepared(name, root) or _prepare(name, root)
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
        raise UserError(f'Reading the TFDS data set "{name}" {_NEEDS_TENSORFLOW}.') from error
    except (OSError, RuntimeError, ValueError) as error:
        if "Too many open files" in str(error):
            raise UserError(
                f"{folder} has more files than may be open. Raise ulimit -n."
            ) from error
        raise UserError(
            f"{folder} is damaged ({error}). Remove it, to prepare it again."
        ) from error


def _find_prepared(name: str, root: Path) -> Path | None:
    """The newest prepared version. TFDS's own look-up may ask its cloud bucket first."""
    base, _, version = name.partition(":")
    folder = root / base
    if (metadata := folder / ".config" / "metadata.json").is_file():
        folder /= files.read_json(metadata).get("default_config_name", "")
    versions = [
        found.parent
        for found in folder.glob(f"{version or '*'}/features.json")
        if re.fullmatch(r"\d+\.\d+\.\d+", found.parent.name)
    ]
    return max(versions, key=lambda path: tuple(map(int, path.name.split("."))), default=None)


def _prepare(name: str, root: Path) -> Path:
    import tensorflow_datasets as tfds

    known = tfds.list_builders(with_community_datasets=False)
    if re.split("[/:]", name)[0] not in known:
        raise UserError(
            f'"{name}" is neither a file nor a TFDS data set. {suggest(name, ["digits", *known])}'
        )
    by_hand = tfds.builder_cls(re.split("[/:]", name)[0]).MANUAL_DOWNLOAD_INSTRUCTIONS or ""
    # Most builders import it only after a long download, so ask first.
    if importlib.util.find_spec("tensorflow") is None:
        raise UserError(
            f'The TFDS data set "{name}" is not in {root}, and preparing it {_NEEDS_TENSORFLOW}, '
            "or set data.tfds_dir to a folder where it is prepared."
            + (by_hand and f" Its files go in {root}/downloads/manual: {' '.join(by_hand.split())}")
        )
    try:
        builder = tfds.builder(name, data_dir=root, file_format="array_record")
        builder.download_and_prepare()
    except Exception as error:  # Each builder fails in its own way.
        raise UserError(
            f'Could not prepare the TFDS data set "{name}" in {root}: {error}\nPrepare it on a '
            "machine that can download it, then set data.tfds_dir to a copy of that folder."
        ) from error
    return Path(builder.data_dir)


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
    splits = {split: ours for split, ours in splits.items() if split in info.splits}
    count = sum(info.splits[split].num_examples for split in splits)
    has_one_shape = isinstance(inputs.shape, tuple) and inputs.shape and all(inputs.shape)
    size = np.inf
    if has_one_shape:
        size = count * np.prod(inputs.shape) * np.dtype(inputs.np_dtype).itemsize
    streams = _is_image(inputs) and size > MOST_HELD_BYTES
    if not streams and size > MOST_BYTES:
        raise UserError(
            f'The inputs of the TFDS data set "{name}" are neither images nor arrays of one shape '
            f"within {MOST_BYTES // 2**30} GiB. Save those that you want as .npz."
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


def _is_image(feature: Any) -> bool:
    import tensorflow_datasets as tfds

    return isinstance(feature, tfds.features.Image) and feature.np_dtype == np.uint8


def _test_split(builder: Any) -> str:
    """Where test labels are withheld, as ImageNet's are, papers report the validation split."""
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
    for split in ("train", "test"):
        labels = names[whole[f"y_{split}"]]
        kept = labels != ""
        arrays |= {f"x_{split}": whole[f"x_{split}"][kept], f"y_{split}": labels[kept]}
    return arrays
