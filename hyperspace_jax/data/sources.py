"""Finds the data that a name or a path stands for."""

import dataclasses
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeGuard

import numpy as np

from hyperspace_jax import tables
from hyperspace_jax.data import arrays, folders, hub, known, listed, named, recordio, tfds_source
from hyperspace_jax.data.dataset import Split
from hyperspace_jax.data.holding_out import hold_out
from hyperspace_jax.data.texts import Texts
from hyperspace_jax.errors import UserError, listing
from hyperspace_jax.io import files, npz
from hyperspace_jax.tables import frames, tabular
from hyperspace_jax.tables.column_spec import DEFAULT_COLUMNS, ColumnSpec

DIGITS = "digits"
_FILES = "an .npz, .npy, .csv, .tsv, .xlsx, .parquet or .rec file"
KINDS = f'{_FILES}, a folder of images, "digits", named:NAME, hf:OWNER/NAME, or a TFDS name'
_TFDS_NAME = re.compile(r"[a-z]\w*(/[\w-]+)?(:[\d*]+\.[\d*]+\.[\d*]+)?")


def is_named(data: object) -> TypeGuard[files.PathLike]:
    return isinstance(data, str | os.PathLike)


def read_memory(data: Any, *, needs_labels: bool, column_spec: ColumnSpec) -> dict[str, Any]:
    """The unchecked arrays of a data frame, a dict of arrays, an `(x, y)` pair, or an array."""
    labels: tabular.Labels = "required" if needs_labels else "optional"
    if hub.is_data_set(data):
        return hub.arrays_of(data, "The data set", labels, column_spec)
    if frames.is_frame(data):
        return listed.read_table(data, labels, column_spec)
    x, *y = data if isinstance(data, tuple) and len(data) == 2 else (data,)
    given = arrays.select(x, "The data") if isinstance(x, Mapping) else {"x_train": x}
    given |= {"y_train": y[0]} if y else {}
    if frames.is_frame(given.get("x_train")):
        if column_spec.empty_cells == "drop" and "drop" not in column_spec.inherited:
            raise UserError(
                "Rows can be dropped only from one data frame that holds the labels too. Give "
                "that, or drop the rows yourself."
            )
        table = listed.read_table(given.pop("x_train"), "ignored", column_spec.keeping_rows())
        given, names = table | given, tuple(map(str, table.get("feature_names", ())))
        column_spec = dataclasses.replace(column_spec, features=names)
    else:
        column_spec.refuse("the data")
    return listed.with_strings_read(given, "The data", column_spec)


def read_source(
    name: str,
    *,
    tfds_dir: str | None = None,
    needs_labels: bool = True,
    column_spec: ColumnSpec = DEFAULT_COLUMNS,
) -> dict[str, Any]:
    """The unchecked arrays of any source. Stored images come as `Images`, with no shape yet."""
    labels: tabular.Labels = "required" if needs_labels else "optional"
    if name.startswith(named.PREFIX):
        path = named.path_of(short_name(name))
        given = read_source(str(path), needs_labels=needs_labels, column_spec=column_spec)
        return named.as_documented(given)
    if name.startswith(hub.PREFIX):
        return hub.read(name, labels, column_spec)
    if is_table(name):
        return listed.read_table(files.any_path(name), labels, column_spec)
    if is_path(name) and (path := files.any_path(name)).is_dir() and not recordio.is_there(path):
        return folders.read(path, needs_labels=needs_labels, column_spec=column_spec)
    column_spec.refuse(name)
    if name == DIGITS:
        return _digits()
    if is_tfds(name):
        return tfds_source.read(name, tfds_dir)
    path = files.any_path(name)
    if recordio.is_there(path):
        return recordio.read(path)
    if path.suffix.lower() == ".npz":
        with npz.Archive(path) as archive:
            return listed.with_strings_read(arrays.select(archive, name), name, column_spec)
    if path.suffix.lower() == ".npy":
        return listed.with_strings_read({"x_train": npz.read_single(path)}, name, column_spec)
    tables.refuse_other_spreadsheets(path)
    fault = "is not a kind of data that can be read" if path.exists() else "does not exist"
    remedy = (not path.exists() and known.how_to_get(path)) or f"Give {KINDS}."
    raise UserError(f"{name} {fault}. {remedy}")


def read_unseen(name: str, tfds_dir: str | None, trained_on: ColumnSpec = DEFAULT_COLUMNS) -> Any:
    """The examples that stand for a source as an OOD set: its test set, or else its only one."""
    if is_tfds(name):
        return tfds_source.read_unseen(name, tfds_dir)
    if is_table(name):
        column_spec = DEFAULT_COLUMNS.after(trained_on)
        return listed.read_table(files.any_path(name), "ignored", column_spec)["x_train"]
    if name.startswith(hub.PREFIX):
        given = hub.read(name, "ignored", DEFAULT_COLUMNS.after(trained_on))
    else:
        given = read_source(name, needs_labels=False)
    if "x_test" not in given and "x_train" not in given:
        raise UserError(f"{name} has neither x_test nor x_train. Save its examples as one of them.")
    return given.get("x_test", given.get("x_train"))


def read_rows(name: str, array: str | None, column_spec: ColumnSpec) -> Split:
    """A file's one set of checked examples, or else the named one, with no labels."""
    if name.startswith((named.PREFIX, hub.PREFIX)):
        given = read_source(name, needs_labels=False, column_spec=column_spec)
        array = _chosen([key for key in given if key.startswith("x_")], array, name)
        beside = (given.get(f"{kind}_{array[2:]}") for kind in ("id", "row", "carried"))
        return _unlabelled(given[array], *beside)
    table: dict[str, Any] = {}
    if not is_table(name):
        column_spec.refuse(name)
    if name.lower().endswith(".npz"):
        with npz.Archive(files.any_path(name)) as archive:
            choices = [
                key for key in archive if not key.startswith(("y_", "id_", "extra_", "trained_"))
            ]
            array = _chosen(choices, array, name)
            key = "id_" + array.removeprefix("x_")
            inputs, ids = archive[array], archive.get(key)
    elif array is not None:
        raise UserError(f"--array has no effect, since {name} is not an .npz file. Leave it out.")
    elif recordio.is_there(files.any_path(name)):
        records = recordio.read(files.any_path(name))
        return _unlabelled(records["x_train"], records["id_train"])
    elif files.any_path(name).is_dir():
        return _unlabelled(*folders.unlabelled(files.any_path(name)))
    elif is_table(name):
        table = listed.read_table(files.any_path(name), "ignored", column_spec)
        inputs, ids = table["x_train"], table.get("id_train")
    elif name.lower().endswith(".npy"):
        inputs, ids = npz.read_single(files.any_path(name)), None
    else:
        raise UserError(f"{name} is not {_FILES}, or a folder. Check the path.")
    inputs = listed.rows_of(inputs, name, column_spec)
    checked: Any = inputs if isinstance(inputs, Texts) else arrays.as_inputs(inputs, name)
    if not len(inputs := inputs if arrays.holds_integers(inputs) else checked):  # Ids stay exact.
        raise UserError(f"{name} has no examples. Check that it was saved whole.")
    if ids is not None and ids.shape != inputs.shape[:1]:
        raise UserError(
            f"{name} has {len(inputs)} examples, but ids of shape {ids.shape}. Give one each."
        )
    return _unlabelled(inputs, ids, table.get("row_train"), table.get("carried_train"))


def _chosen(choices: list[str], array: str | None, name: str) -> str:
    if array is None and len(choices) == 1:
        return choices[0]
    if array is None or array not in choices:
        raise UserError(f"{name} holds {listing(choices)}. Choose one with --array.")
    return array


def _unlabelled(inputs: Any, ids: Any, rows: Any = None, carried: Any = None) -> Split:
    return Split(inputs, np.full(len(inputs), -1, np.int32), rows, ids, carried or {})


def is_table(name: str) -> bool:
    is_file = name.lower().endswith(tables.SUFFIXES) and is_path(name)
    return is_file and not files.any_path(name).is_dir()


def is_tfds(name: str) -> bool:
    """A path wins where it exists, and a missing one is told from `name/config` by its start."""
    if name.startswith((named.PREFIX, hub.PREFIX)):
        return False
    is_file = Path(name).exists() or name.startswith("data/")
    is_file = is_file or ("/" in name and Path(name).parent.is_dir())
    return name != DIGITS and bool(_TFDS_NAME.fullmatch(name)) and not is_file


def is_path(name: str) -> bool:
    return not (name == DIGITS or is_tfds(name) or name.startswith((named.PREFIX, hub.PREFIX)))


def portable_name(source: files.PathLike) -> str:
    """A name that finds the same data from any working directory."""
    if (name := os.fspath(source)).startswith(hub.PREFIX):
        return hub.portable_name(name)
    return str(files.any_path(name)) if is_path(name) else name


def short_name(source: str) -> str:
    """The name that this source has in the metrics, as an OOD set."""
    if source.startswith((named.PREFIX, hub.PREFIX)):
        return Path(source.split(":")[1]).name
    return source.partition(":")[0] if is_tfds(source) else Path(source).stem


def _digits() -> dict[str, np.ndarray]:
    """scikit-learn's 8 x 8 digits as 64 values from 0 to 16, with a fixed fifth for testing."""
    from sklearn.datasets import load_digits  # Takes a second; other sources do without.

    x, y = load_digits(return_X_y=True)
    test = hold_out(y, 0.2, seed=0)
    return {"x_train": x[~test], "y_train": y[~test], "x_test": x[test], "y_test": y[test]}
