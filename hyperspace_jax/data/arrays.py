"""Checks named arrays (`x_train`, `y_train`, ...) and turns them into a data set."""

import contextlib
import dataclasses
import os
import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np

from hyperspace_jax.data.dataset import NO_CLASSES, SPLITS, Dataset, Split, concatenated
from hyperspace_jax.data.images import Images
from hyperspace_jax.data.texts import Texts
from hyperspace_jax.data.trained_on import TrainedOn
from hyperspace_jax.errors import UserError, listing, suggest
from hyperspace_jax.geometry.numerics import offsets_of, refuse_rounding
from hyperspace_jax.labels import Classes, as_labels, refuse_slips

Arrays = Mapping[str, Any]

_NAMES = (*(f"{kind}_{split}" for split in SPLITS for kind in "xy"), "class_names")
_OPTIONAL = ("head_weights", "head_bias", *(f"{k}_{s}" for s in SPLITS for k in ("id", "trained")))
LABELS = ("y_train", "y_test", "y_val", "y_gallery")
_OOD, _EXTRA = "x_ood_", "extra_"
_BY_ROW = ("row_train", "carried_train", "row_val", "carried_val")


def select(arrays: Arrays, source: str) -> dict[str, Any]:
    """The arrays that we use, under their standard names. The others are never read."""
    selected: dict[str, Any] = {}
    for given in arrays:
        name = str(given).lower()
        if starts := [
            start for start in (_OOD, _EXTRA) if name.startswith(start) and name != start
        ]:
            name = starts[0] + given[len(starts[0]) :]
        elif name not in _NAMES + _OPTIONAL:
            # A near miss would otherwise be a split that is silently left out.
            if re.match(
                r"[xy]([_ -]|$|train|val|test)|(train|val\w*|test)_[xy]$|class.?name", name
            ):
                advice = suggest(name, (*_NAMES, f"{_OOD}NAME"))
                raise UserError(f'{source} has an array "{given}" of no known use. {advice}')
            continue
        if name in selected:
            raise UserError(f'{source} has "{name}" in two spellings. Remove one.')
        selected[name] = arrays[given]
    if not selected:
        raise UserError(
            f"{source} holds {listing(arrays) or 'no arrays'}, but x_train and y_train are needed. "
            "Write it as numpy.savez(path, x_train=..., y_train=...)."
        )
    return selected


def build_dataset(
    arrays: Arrays,
    source: str,
    *,
    needs_labels: bool = True,
    classes: Classes | None = None,
    integers: bool = False,
    allows_unseen: bool = False,
    is_settled: bool = False,
) -> Dataset:
    """Checks selected arrays. `is_settled` if the caller has seen to offsets and spellings."""
    if classes is None:
        classes = classes_in(arrays, [name for name in LABELS if name in arrays][:1], source)
    if not is_settled:
        refuse_slips(() if "class_names" in arrays else classes.labels, source)
    train = _split(arrays, "train", source, classes, None, needs_labels, integers)
    if needs_labels and len(np.unique(train.labels)) < 2:
        raise UserError(
            f"{source}: every training example has the label {classes.labels[train.labels[0]]!r}. "
            "Training needs at least two classes."
        )
    if not (is_settled or isinstance(train.inputs, Images | Texts)):
        refuse_rounding(arrays["x_train"], source)
    shape = train.inputs.shape[1:]
    unseen = unseen_in(arrays, classes, source) if allows_unseen else NO_CLASSES
    val, test = (
        read_split(arrays, name, source, classes + unseen, shape, needs_labels, integers)
        for name in ("val", "test")
    )
    gallery = read_gallery(arrays, source, classes + unseen, test, integers)
    names = tuple(map(str, arrays.get("feature_names", ())))
    ood_sets, doubt = (
        read_ood_sets(arrays, source, shape, integers),
        str(arrays.get("id_doubt", "")),
    )
    skipped = arrays.get("skipped")
    dataset = Dataset(
        classes,
        train,
        val,
        test,
        ood_sets,
        names,
        id_doubt=doubt,
        skipped=skipped,
        integers=integers,
        gallery=gallery,
        unseen=unseen,
    )
    return dataclasses.replace(dataset, trained_on=_marked_as_trained(arrays, dataset, source))


def _marked_as_trained(arrays: Arrays, dataset: Dataset, source: str) -> TrainedOn:
    """The embeddings of a network's training examples, as `hyperspace embed` marks them."""
    keys = [TrainedOn().inherited]
    for name in (name for name in SPLITS if f"trained_{name}" in arrays):
        split, marks = getattr(dataset, name), np.asarray(arrays[f"trained_{name}"], bool)
        if marks.shape != (len(split or ()),):
            raise UserError(f"{source}: trained_{name} must mark each row of x_{name}. Correct it.")
        keys.append(split.hashes[marks])
    return TrainedOn(inherited=np.unique(np.concatenate(keys)))


def by_split(arrays: Arrays) -> Arrays:
    """Parts a table's rows as its column of splits says."""
    if (splits := arrays.get("split_train")) is None:
        return arrays
    parted = {name: part for name, part in arrays.items() if not name.endswith("_train")}
    for split in dict.fromkeys(splits.tolist()):
        rows = splits == split
        for kind in ("x",) if split.startswith("ood_") else ("x", "y", "id", "row", "trained"):
            if f"{kind}_train" in arrays:
                parted[f"{kind}_{split}"] = arrays[f"{kind}_train"][rows]
        carried = arrays["carried_train"].items()
        parted[f"carried_{split}"] = {name: cells[rows] for name, cells in carried}
    return parted


def centred(arrays: Arrays, offsets: Sequence[float] | None) -> tuple[Arrays, tuple[float, ...]]:
    """Subtracts offsets that float32 would lose digits to. With None, it finds them first."""
    if offsets is None and not isinstance(x := arrays.get("x_train", ()), Images | Texts):
        with contextlib.suppress(TypeError, ValueError):  # `as_inputs` says what is wrong.
            offsets = offsets_of(x).tolist()
    if not (offsets and any(offsets)):
        return arrays, ()
    moved = {}
    for name in (name for name in arrays if name.startswith("x_")):
        with contextlib.suppress(TypeError, ValueError):
            if (values := np.asarray(arrays[name], float)).shape[1:] == (len(offsets),):
                moved[name] = values - offsets
    return {**arrays, **moved}, tuple(offsets)


def with_validation_in_training(arrays: Arrays, source: str, integers: bool) -> Arrays:
    """Moves the validation examples into training, for a refit. Stored images stay as they are."""
    if "x_train" not in arrays or isinstance(arrays["x_train"], Images):
        return arrays
    train = _inputs_in(arrays, "x_train", source, None, integers)
    val = _inputs_in(arrays, "x_val", source, train.shape[1:], integers)
    joined = {n: part for n, part in arrays.items() if n not in ("x_val", *_BY_ROW)}
    joined["x_train"] = concatenated([train, val])
    for kind in ("y", "id", "trained"):
        names = [name for name in (f"{kind}_train", f"{kind}_val") if name in arrays]
        parts = [as_labels(joined.pop(name), f"{source}: {name}") for name in names]
        if [len(part) for part in parts] == [len(train), len(val)]:
            joined[f"{kind}_train"] = np.concatenate(parts)
        elif parts and kind == "y":
            raise UserError(
                f"{source} lacks one label for each row of x_train and x_val. Add them."
            )
    return joined


def classes_in(arrays: Arrays, names: Sequence[str], source: str) -> Classes:
    """The classes of the named label arrays together, as far as those exist."""
    parts = [as_labels(arrays[name], f"{source}: {name}") for name in names if name in arrays]
    if not sum(map(len, parts)):
        return NO_CLASSES
    return Classes.find(np.concatenate(parts), arrays.get("class_names"), source)


def unseen_in(arrays: Arrays, classes: Classes, source: str) -> Classes:
    """The labels that are not among `classes`."""
    known, found = set(classes.labels), set[Any]()
    for name in filter(arrays.__contains__, LABELS):
        own = set(np.unique(as_labels(arrays[name], f"{source}: {name}")).tolist())
        if len({isinstance(label, str) for label in (*own, *classes.labels[:1])}) > 1:
            raise UserError(
                f"{source}: one of {name} and the training labels is text, and the other numbers. "
                "Give both in one form."
            )
        if (new := own - known) and own & known:
            warnings.warn(
                f"{source}: {name} has training classes, and also {listing(sorted(new))}, which "
                "training never sees. So it gets no accuracy. If those are misspelt, correct them.",
                stacklevel=2,
            )
        found |= new
    return Classes(tuple(sorted(found)), tuple(map(str, sorted(found))))


def read_gallery(
    arrays: Arrays, source: str, classes: Classes, queries: Split | None, integers: bool
) -> Split | None:
    if not {"x_gallery", "y_gallery"} & set(arrays):
        return None
    if queries is None or not queries.is_labelled:
        raise UserError(f"{source} has a gallery, but no queries. Save those as x_test and y_test.")
    gallery = _split(arrays, "gallery", source, classes, queries.inputs.shape[1:], True, integers)
    if not np.isin(queries.labels, gallery.labels).any():
        raise UserError(f"{source}: no label of y_test is in y_gallery. Label both alike.")
    return gallery


def read_ood_sets(
    arrays: Arrays, source: str, shape: tuple[int, ...], integers: bool
) -> dict[str, np.ndarray]:
    ood_sets = {
        name.removeprefix(_OOD): _inputs_in(arrays, name, source, shape, integers)
        for name in arrays
        if name.startswith(_OOD)
    }
    if empty := [name for name, rows in ood_sets.items() if not len(rows)]:
        raise UserError(f"{source}: {_OOD}{empty[0]} has no rows. Fill it, or leave it out.")
    return ood_sets


def read_extras(arrays: Arrays, source: str) -> dict[str, np.ndarray]:
    """The `extra_NAME` arrays, by NAME, in the types that the devices take."""
    extras, count = {}, len(arrays.get("x_train", ()))
    for name in (name for name in arrays if name.startswith(_EXTRA)):
        try:
            given = np.asarray(arrays[name])
        except ValueError:  # Its rows differ in length.
            given = np.array(None)
        if given.dtype.kind not in "biufV" or given.dtype.names or given.shape[:1] != (count,):
            raise UserError(
                f"{source}: {name} has {given.dtype} values of shape {given.shape}. Give numbers, "
                f"with a row for each of the {count} training examples."
            )
        kind = given.dtype.kind
        narrow = given.astype(bool if kind == "b" else np.int32 if kind in "iu" else np.float32)
        if kind in "iu" and (narrow != given).any():
            raise UserError(f"{source}: {name} has integers beyond 32 bits. Number them from 0.")
        extras[name.removeprefix(_EXTRA)] = narrow
    return extras


def read_split(
    arrays: Arrays,
    split: str,
    source: str,
    classes: Classes,
    shape: tuple[int, ...],
    needs_labels: bool,
    integers: bool,
) -> Split | None:
    """A split that must fit known classes and inputs, or None if the arrays lack it."""
    if f"x_{split}" not in arrays and f"y_{split}" not in arrays:
        return None
    return _split(arrays, split, source, classes, shape, needs_labels, integers)


def holds_integers(values: Any) -> bool:
    """Whether the inputs are integers, such as token ids. 8-bit images do not count."""
    if isinstance(values, Images | Texts):
        return isinstance(values, Texts)
    with contextlib.suppress(TypeError, ValueError):  # `as_inputs` says what is wrong.
        values = np.asarray(values)
        return values.dtype.kind in "iu" and not (values.dtype == np.uint8 and values.ndim > 2)
    return False


def as_inputs(
    values: Any,
    where: str,
    shape: tuple[int, ...] | None = None,
    integers: bool = False,
    *,
    may_be_empty: bool = False,
) -> np.ndarray:
    """Checks features or images, and returns them as uint8, or else as float32 or int32."""
    if isinstance(values, Texts) and values.tokens is None:
        raise UserError(
            f"{where} holds text, and this takes numbers. Train with the recipe "
            "metric_learning:text, or make embeddings first, with `hyperspace embed`."
        )
    if isinstance(values, Images | Texts):  # Checked when they were framed or tokenised.
        return cast(np.ndarray, values)
    try:
        inputs = np.asarray(values)
        if inputs.dtype.kind in "USMmc":
            raise ValueError(f"its type is {inputs.dtype}")
        given, dtype = inputs, np.int32 if integers else np.float32
        with np.errstate(over="ignore", invalid="ignore"):
            inputs = given if given.dtype == np.uint8 else given.astype(dtype, copy=False)
    except (TypeError, ValueError) as error:
        remedy = "Give features or pixels, with every row of one shape."
        if isinstance(values, str | os.PathLike):
            remedy = "Read the file first, as with pandas.read_csv, and give its examples."
        raise UserError(f"{where} is not an array of real numbers ({error}). {remedy}") from error
    if integers and (inputs != given).any():
        raise UserError(
            f"{where} has the value {given[inputs != given][0]}, but this model is given integers "
            "as they are, in 32 bits. Give such ids, or train on real numbers."
        )
    if shape is not None and inputs.shape[1:] != shape:
        # Grey images come with or without their channel axis.
        if inputs.ndim < 3 or (shape != (*inputs.shape[1:], 1) and inputs.shape[1:] != (*shape, 1)):
            raise UserError(
                f"{where} has shape {inputs.shape}, but the training examples call for "
                f"(rows, {listing(shape)}). Prepare it in the same way as the training examples."
            )
        inputs = inputs.reshape(len(inputs), *shape)
    if not 2 <= inputs.ndim <= 4 or 0 in inputs.shape[1:]:
        raise UserError(
            f"{where} has shape {inputs.shape}. Give (rows, features), (rows, height, width) or "
            "(rows, height, width, channels)."
        )
    if inputs.dtype.kind == "f":
        is_bad = np.isinf(inputs) if may_be_empty else ~np.isfinite(inputs)
        bad = np.flatnonzero(is_bad.any(axis=tuple(range(1, inputs.ndim))))
        if bad.size:
            raise UserError(
                f"{where}, row {bad[0]}: a value is NaN, infinite or too large for float32 "
                f"({bad.size} of {len(inputs)} rows have one). Remove or fill in those rows."
            )
    return inputs


def _split(
    arrays: Arrays,
    split: str,
    source: str,
    classes: Classes,
    shape: tuple[int, ...] | None,
    needs_labels: bool,
    integers: bool,
) -> Split:
    x, y, ids = f"x_{split}", f"y_{split}", f"id_{split}"
    if missing := [name for name in (x, y)[: 1 + needs_labels] if name not in arrays]:
        own = (name for name in arrays if name in _NAMES + _OPTIONAL or name.startswith(_OOD))
        raise UserError(f"{source} has {listing(own)}, but lacks {listing(missing)}. Add it.")
    inputs = _inputs_in(arrays, x, source, shape, integers)
    columns = {y: as_labels(arrays[y], f"{source}: {y}")} if y in arrays else {}
    if ids in arrays:  # A table's have been checked, and may be blank.
        is_checked = f"row_{split}" in arrays and isinstance(arrays[ids], np.ndarray)
        columns[ids] = arrays[ids] if is_checked else as_labels(arrays[ids], f"{source}: {ids}")
    for name, column in columns.items():
        if len(inputs) != len(column):
            raise UserError(
                f"{source}: {x} has {len(inputs)} rows, but {name} has {len(column)}. Give one "
                "per row."
            )
    if not len(inputs):
        raise UserError(f"{source}: {x} has no rows. Fill it, or leave the split out.")
    labels = np.full(len(inputs), -1, np.int32)
    if y in columns:
        labels = classes.encode(columns[y], f"{source}: {y}")
    rows, carried = arrays.get(f"row_{split}"), arrays.get(f"carried_{split}", {})
    rows = np.arange(len(inputs)) if rows is None else rows
    return Split(inputs, labels, rows, columns.get(ids), carried)


def _inputs_in(
    arrays: Arrays, name: str, source: str, shape: tuple[int, ...] | None, integers: bool
) -> np.ndarray:
    may_be_empty = "is_to_be_filled" in arrays
    return as_inputs(arrays[name], f"{source}: {name}", shape, integers, may_be_empty=may_be_empty)
