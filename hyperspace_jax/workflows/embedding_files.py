"""Writes embeddings with their labels and ids, in a form that the commands read again."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from hyperspace_jax.data import arrays
from hyperspace_jax.io import files, formatting, npz
from hyperspace_jax.labels import as_labels
from hyperspace_jax.tables.columns import SPLIT, TRAINED_ON
from hyperspace_jax.tables.inputs import TEXT


def write(path: Path, given: Mapping[str, Any]) -> None:
    """`given` is named as in an `.npz` file. The path's suffix chooses the form."""
    if (suffix := path.suffix.lower()) == ".npz":
        starts = "x_", "y_", "id_", "class_", "trained_"
        kept = {
            name: part for name, part in arrays.by_split(given).items() if name.startswith(starts)
        }
        npz.write(path, {name: part for name, part in kept.items() if name != "id_doubt" or part})
        return
    splits = [name.removeprefix("x_") for name in given if name.startswith("x_")]
    columns: dict[str, Any] = {}
    if any(f"y_{split}" in given for split in splits):
        columns["label"] = [label for split in splits for label in _labels(given, split)]
    if len(splits) > 1:
        columns["split"] = [split for split in splits for _ in given[f"x_{split}"]]
    if any(name.startswith("trained_") for name in given):
        marks = (given.get(f"trained_{s}", np.zeros(len(given[f"x_{s}"]))) for s in splits)
        columns[TRAINED_ON] = np.concatenate([*marks]).astype(int).tolist()
    carried = _carried(given, splits)
    x = np.concatenate([given[f"x_{split}"] for split in splits])
    if suffix == ".csv":  # NumPy's scalars print with the digits of a float32.
        columns |= {f"embedding[{at}]": column for at, column in enumerate(x.T)}
    else:
        columns["embedding"] = pa.FixedSizeListArray.from_arrays(x.ravel(), x.shape[1])
    ids = np.concatenate([_ids(given, split) for split in splits])
    named = formatting.by_column(columns, ids, None, carried)
    files.make_folder(path.parent)
    if suffix == ".csv":
        files.write_text(path, formatting.as_csv(formatting.as_rows(named)))
    else:
        with files.replacing(path) as scratch:
            parquet.write_table(pa.table(named), scratch)


def _carried(given: Mapping[str, Any], splits: list[str]) -> dict[str, np.ndarray]:
    """A user's ignored columns. Other columns beside texts or images would pass for features."""
    each = [given.get(f"carried_{split}", {}) for split in splits]
    names = [n for n in each[0] if n != TRAINED_ON and all(n in own for own in each)]
    if "feature_names" not in given:
        names = [name for name in names if name.casefold() in (TEXT, SPLIT)]
    names = [name for name in names if len(splits) == 1 or name.casefold() != SPLIT]
    return {name: np.concatenate([own[name] for own in each]) for name in names}


def _labels(given: Mapping[str, Any], split: str) -> list[Any]:
    """A table has no place for `class_names`, so there the names are the labels."""
    if f"y_{split}" not in given:
        return [None] * len(given[f"x_{split}"])
    labels = as_labels(given[f"y_{split}"], f"y_{split}")
    if "class_names" not in given:
        return labels.tolist()
    classes = arrays.classes_in(given, arrays.LABELS, "The data")
    return [classes.names[at] for at in classes.encode(labels, f"y_{split}")]


def _ids(given: Mapping[str, Any], split: str) -> np.ndarray:
    rows = given.get(f"row_{split}", np.arange(len(given[f"x_{split}"])))
    return np.asarray(given.get(f"id_{split}", rows))
