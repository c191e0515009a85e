"""Data that a trained run has not seen, read as its own was."""

from typing import Any

import numpy as np

from hyperspace_jax.data import arrays, class_splits, loading, opening
from hyperspace_jax.data.dataset import NO_CLASSES, Dataset
from hyperspace_jax.data.reader import Reader
from hyperspace_jax.data.spec import DataSpec
from hyperspace_jax.errors import UserError
from hyperspace_jax.labels import Classes, as_labels
from hyperspace_jax.tables.column_spec import DEFAULT_COLUMNS, ColumnSpec


def load_test_split(
    data: loading.Data,
    spec: DataSpec,
    reader: Reader,
    classes: Classes,
    *,
    takes_any_labels: bool = False,
    columns: ColumnSpec = DEFAULT_COLUMNS,
) -> Dataset:
    """Loads test and OOD examples, and checks them against a run's spec, reader and classes.

    The data set has no training examples.
    """
    given, source = loading.read_arrays(
        data, columns.after(reader.column_spec), needs_labels=True, tfds_dir=spec.tfds_dir
    )
    given = loading.grouped(given, spec.groups, source) if spec.groups else given
    is_table = any(name.startswith("row_") for name in given)
    is_whole = is_table or isinstance(data, tuple) or opening.has_images(given)
    name = "train" if is_whole and not {"x_test", "x_val"} & set(given) else "test"
    if is_table and "x_test" not in given and "x_val" in given:
        name = "val"
    unread = {"x_train", "x_val"} - {f"x_{name}"}
    given = {key: part for key, part in given.items() if key not in unread}
    given = arrays.centred(given, reader.offsets)[0]
    given = reader.opened(given, skip=spec.skip_unreadable, source=source)
    own, shape, integers = (
        _other_numbering(given, classes, source),
        reader.input_shape,
        reader.integers,
    )
    assert shape is not None
    given = _with_ood_classes_apart(given, name, spec.ood_classes, source, integers)
    if own:
        given, classes = loading.by_name(given, own, source), Classes(classes.names, classes.names)
    if takes_any_labels:
        classes = arrays.classes_in(given, arrays.LABELS, source)
    unseen = NO_CLASSES
    if spec.allows_unseen:
        labels = {key: given[key] for key in (f"y_{name}", "y_gallery") if key in given}
        unseen = arrays.unseen_in(labels, classes, source)
    split = arrays.read_split(given, name, source, classes + unseen, shape, True, integers)
    if split is None:
        remedy = (
            "Give the folder of the split to evaluate" if is_whole else "Save the examples as those"
        )
        raise UserError(f"{source} has no x_test and y_test. {remedy}.")
    ood_sets = arrays.read_ood_sets(given, source, shape, integers)
    gallery = arrays.read_gallery(given, source, classes + unseen, split, integers)
    empty = split.take(np.arange(0))
    return Dataset(classes, empty, None, split, ood_sets, gallery=gallery, unseen=unseen)


def _other_numbering(given: arrays.Arrays, classes: Classes, source: str) -> Classes | None:
    """The data's own classes, if it and the run both have names, and not the same ones."""
    has_names = any(
        isinstance(label, str) or name != str(label)
        for label, name in zip(classes.labels, classes.names, strict=True)
    )
    if "class_names" not in given or not has_names:
        return None
    names = tuple(map(str, as_labels(given["class_names"], f"{source}: class_names").tolist()))
    is_same = names == classes.names and not isinstance(classes.labels[0], str)
    return None if is_same else arrays.classes_in(given, arrays.LABELS, source)


def _with_ood_classes_apart(
    given: dict[str, Any], split: str, held: tuple[str, ...], source: str, integers: bool
) -> dict[str, Any]:
    """Makes the examples of the `held` classes an OOD set, as in training."""
    x, y = f"x_{split}", f"y_{split}"
    if not held or x not in given or y not in given or len(given[x]) != len(given[y]):
        return given
    labels, inputs = (
        as_labels(given[y], f"{source}: {y}"),
        arrays.as_inputs(given[x], source, None, integers),
    )
    classes = Classes.find(
        as_labels(given.get("y_train", labels), source), given.get("class_names"), source
    )
    names = dict(zip(classes.labels, classes.names, strict=True))
    is_held = np.array([names.get(label) in held for label in labels.tolist()], bool)
    apart = {f"x_ood_{class_splits.HELD_OUT}": inputs[is_held]} if is_held.any() else {}
    by_row = [f"{kind}_{split}" for kind in ("id", "row", "carried")]
    rest = {name: array for name, array in given.items() if name not in by_row}
    return rest | {x: inputs[~is_held], y: labels[~is_held], **apart}
