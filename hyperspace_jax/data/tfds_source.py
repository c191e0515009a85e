"""TensorFlow Datasets by name, read into memory. Only preparing one needs TensorFlow."""

import importlib.util
import json
import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from hyperspace_jax.errors import UserError, listing, suggest
from hyperspace_jax.io import files

MAX_BYTES = 8 * 2**30
_SPLITS = {"train": "train", "validation": "val", "test": "test"}
_NEEDS_TENSORFLOW = (
    'needs TensorFlow. Install the "tensorflow" extra (in a clone: pip install ".[tensorflow]")'
)


def read(name: str, tfds_dir: str | None) -> dict[str, np.ndarray]:
    """Reads `name[/config][:version]`, first downloading and preparing it if need be."""
    import tensorflow_datasets as tfds  # Slow to import, and most runs do without.

    root = files.local_path(tfds_dir or os.environ.get("TFDS_DATA_DIR", "~/tensorflow_datasets"))
    folder = _find_prepared(name, root) or _prepare(name, root)
    _refuse_foreign_features(folder)
    try:
        return _read_splits(tfds.builder_from_directory(folder), name)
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
    # Most builders import it only after a long download, so ask first.
    if importlib.util.find_spec("tensorflow") is None:
        raise UserError(
            f'The TFDS data set "{name}" is not in {root}, and preparing it {_NEEDS_TENSORFLOW}, '
            "or set data.tfds_dir to a folder where it is prepared."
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


def _read_splits(builder: Any, name: str) -> dict[str, np.ndarray]:
    info = builder.info
    keys = info.supervised_keys or ("image", "label")
    if not all(isinstance(key, str) and key in info.features for key in keys):
        raise UserError(
            f'The TFDS data set "{name}" has the features {listing(info.features)}, and does not '
            "mark one input and one label. Save the two that you want as .npz."
        )
    inputs, labels = (info.features[key] for key in keys[:2])
    if not (isinstance(inputs.shape, tuple) and inputs.shape and all(inputs.shape)):
        raise UserError(
            f'The inputs of the TFDS data set "{name}" are not arrays of one shape. Bring them to '
            "one shape, and save them as .npz."
        )
    splits = [split for split in _SPLITS if split in info.splits]
    rows = sum(info.splits[split].num_examples for split in splits)
    if rows * np.prod(inputs.shape) * np.dtype(inputs.np_dtype).itemsize > MAX_BYTES:
        raise UserError(
            f'The TFDS data set "{name}" is over the {MAX_BYTES // 2**30} GiB that are read into '
            "memory. Save a part of it as .npz."
        )

    arrays = {"class_names": np.array(labels.names)} if hasattr(labels, "names") else {}
    for split in splits:
        source = builder.as_data_source(split)
        x = np.empty((len(source), *inputs.shape), inputs.np_dtype)
        y = np.empty(len(source), labels.np_dtype)
        for row, example in enumerate(source):
            x[row], y[row] = example[keys[0]], example[keys[1]]
        if split == "train" or not np.all(y == -1):  # TFDS gives withheld labels as -1.
            arrays |= {f"x_{_SPLITS[split]}": x, f"y_{_SPLITS[split]}": y}
    return arrays
