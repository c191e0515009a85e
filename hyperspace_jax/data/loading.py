"""From data in any form that a user may give it to a checked and split data set."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from hyperspace_jax.data import arrays, class_splits, holding_out, opening, sources, texts
from hyperspace_jax.data.dataset import NO_CLASSES, Dataset, filled
from hyperspace_jax.data.images import FULL_WHITE, Images, Listed, ResizeCrop
from hyperspace_jax.data.spec import DataSpec
from hyperspace_jax.data.trained_on import TrainedOn, digest_of, keys_of
from hyperspace_jax.errors import UserError, listing, require, suggest
from hyperspace_jax.io import files
from hyperspace_jax.labels import Classes, as_labels, refuse_slips, spelling
from hyperspace_jax.tables.column_spec import DEFAULT_COLUMNS, ColumnSpec
from hyperspace_jax.trees import LabelTree, layout, reading

Data = Any  # A name, a path, arrays named as in an .npz file, a data frame, `(x, y)`, or an array.
Tree = files.PathLike | LabelTree  # A shipped tree's name, a path, or the tree itself.


def read_arrays(
    data: Data, columns: ColumnSpec, *, needs_labels: bool, tfds_dir: str | None = None
) -> tuple[arrays.Arrays, str]:
    """Returns the unchecked arrays, and what to call them in messages."""
    if data is None:
        raise UserError(f"No data is named. Pass --data (in Python, data=) with {sources.KINDS}.")
    if not sources.is_named(data):
        given = sources.read_memory(data, needs_labels=needs_labels, column_spec=columns)
        return arrays.by_split(given), "The data"
    name = sources.portable_name(data)
    given = sources.read_source(
        name, tfds_dir=tfds_dir, needs_labels=needs_labels, column_spec=columns
    )
    return arrays.by_split(given), name


def load_dataset(data: Data, spec: DataSpec, inherited: np.ndarray | None = None) -> Dataset:
    """`inherited` has the keys of any examples that the starting weights have trained on."""
    given, source = read_arrays(
        data, spec.columns, needs_labels=spec.needs_labels, tfds_dir=spec.tfds_dir
    )
    given = _tokenised(given, source, spec)
    is_text = spec.tokenizer is not None
    integers = is_text or (spec.keeps_integers and arrays.holds_integers(given.get("x_train")))
    offsets = () if integers or spec.columns.is_legacy else spec.offsets
    given, offsets = arrays.centred(given, offsets)
    spec = dataclasses.replace(spec, offsets=offsets)
    if spec.validation_by_class is None:
        spec = dataclasses.replace(spec, validation_by_class=_suits_classes(given, source, spec))
    if spec.tests_on_validation and "x_test" not in given:
        given = {re.sub(r"^(?!extra|.*_ood)(\w+)_val$", r"\1_test", n): x for n, x in given.items()}
    if "x_val" in given and (spec.validation_by_class or spec.validation_fraction == 0):
        given = arrays.with_validation_in_training(given, source, integers)
    extras = arrays.read_extras(given, source)
    given = _with_one_spelling(_with_images_and_ood_sets(given, source, spec), source, spec)
    if spec.group_by:
        groups = spec.groups or _groups(given, spec.group_by, source)
        given, spec = grouped(given, groups, source), dataclasses.replace(spec, groups=groups)
    classes = arrays.classes_in(given, arrays.LABELS, source) if spec.finds_clusters else None
    if not (spec.needs_labels or spec.finds_clusters or "y_train" in given):
        classes = NO_CLASSES
    splits_classes = classes is None and bool(spec.test_class_fraction or spec.validation_by_class)
    dataset = arrays.build_dataset(
        given,
        source,
        needs_labels=spec.needs_labels,
        classes=classes,
        integers=integers,
        allows_unseen=spec.allows_unseen,
        is_settled=True,
    )
    if dataset.gallery and not spec.allows_unseen:
        raise UserError(f"{source} has a gallery, for retrieval. Set evaluation.retrieval=true.")
    marked = dataset.trained_on.inherited
    earlier = TrainedOn(inherited=marked if inherited is None else np.union1d(marked, inherited))
    dataset = dataclasses.replace(dataset, spec=spec, trained_on=earlier)
    dataset = _with_ood_classes(_parted(dataset, splits_classes), spec.ood_classes, source)
    dataset = _with_record(dataset)
    return dataclasses.replace(
        dataset,
        extras={name: values[dataset.train.rows] for name, values in extras.items()},
        has_own_validation="x_val" in given,
        has_own_test="x_test" in given,
    )


def load_tree(
    tree: Tree | None, classes: Classes, *, as_released: bool = False
) -> LabelTree | None:
    """The tree, with its classes in the data's order."""
    if tree is None:
        return None
    if not len(classes):
        raise UserError("The tree has no effect, since the data has no labels. Leave it out.")
    if not isinstance(tree, LabelTree):
        return LabelTree(**reading.read(tree, classes.names, as_released=as_released))
    node_of = dict(zip(tree.class_names, tree.class_nodes, strict=True))
    if missing := [name for name in classes.names if name not in node_of]:
        raise UserError(
            f"The tree lacks the classes {listing(missing)}. Build it with the data's class names."
        )
    nodes = tuple(node_of[name] for name in classes.names)
    return dataclasses.replace(tree, class_names=classes.names, class_nodes=nodes)


def _suits_classes(given: arrays.Arrays, source: str, spec: DataSpec) -> bool:
    """Whether the test classes are unseen, and there are enough to validate on such classes too."""
    train, val, test = (
        {*np.unique(as_labels(given.get(name, ()), f"{source}: {name}")).tolist()}
        for name in ("y_train", "y_val", "y_test")
    )
    are_unseen = spec.test_class_fraction or (test and not test & train)
    count = len(train) - round(spec.test_class_fraction * len(train))
    held = round((spec.validation_fraction or 0) * count)
    can_join = not (val and opening.has_images(given))
    return bool(are_unseen and val <= train and can_join and 2 <= held <= count - 2)


def _tokenised(given: arrays.Arrays, source: str, spec: DataSpec) -> arrays.Arrays:
    """For a network that reads text. The spec's OOD sets are added, and tokenised too."""
    if spec.tokenizer is None:
        return given
    given = {**given, **_ood_sets(given, spec)}
    texts.require_texts(given, source)
    return spec.tokenizer.applied(given, source)


def _ood_sets(given: arrays.Arrays, spec: DataSpec) -> dict[str, Any]:
    names = tuple(map(str, given.get("feature_names", ())))
    columns, found = dataclasses.replace(spec.columns, features=names), dict[str, Any]()
    for name in spec.ood_sets:
        if (key := f"x_ood_{sources.short_name(name)}") in {*given, *found}:
            raise UserError(f'ood.sets: two OOD sets are named "{key[6:]}". Rename one.')
        found[key] = sources.read_unseen(
            name, spec.tfds_dir, DEFAULT_COLUMNS if columns.as_released else columns
        )
    return found


def _with_images_and_ood_sets(given: arrays.Arrays, source: str, spec: DataSpec) -> dict[str, Any]:
    """The arrays with the spec's OOD sets, and with all stored images in one shape."""
    resize_crop = shape = None
    if spec.tokenizer:
        return dict(given)
    if opening.has_images(given):
        resize_crop = _resize_crop(given, source, spec)
    elif spec.ood_sets and "x_train" in given and "feature_names" not in given:
        inputs = arrays.as_inputs(given["x_train"], f"{source}: x_train")
        resize_crop, shape = opening.resize_crop_of(inputs), inputs.shape[1:]
    given = dict(given)
    for name, (key, inputs) in zip(spec.ood_sets, _ood_sets(given, spec).items(), strict=True):
        inputs = _like_the_data(inputs, name, are_images=resize_crop is not None)
        given |= arrays.centred({key: inputs}, spec.offsets)[0]
    if resize_crop is None or not opening.has_images(given):
        return given
    return opening.framed_arrays(given, resize_crop, shape, skip=spec.skip_unreadable, trains=True)


def _resize_crop(given: arrays.Arrays, source: str, spec: DataSpec) -> ResizeCrop:
    side, start = spec.image_size, spec.resize_crop
    start = start or (ResizeCrop(side, side) if side else opening.own_resize_crop(given, source))
    height, width = side or start.height, side or start.width
    images = next(p for p in (given.get("x_train"), *given.values()) if isinstance(p, Images))
    white = start.white or (FULL_WHITE if spec.columns.is_legacy else opening.white_of(images))
    keep = spec.center_crop or start.keep
    return dataclasses.replace(start, height=height, width=width, keep=keep, white=white)


def _like_the_data(ood_set: Any, name: str, *, are_images: bool) -> Any:
    if isinstance(ood_set, Images) and not are_images:
        raise UserError(f"ood.sets: {name} holds images, and the data does not. Leave it out.")
    if isinstance(ood_set, Images) or not are_images:
        return ood_set
    opening.require_pixels(pixels := arrays.as_inputs(ood_set, name), "ood.sets", name)
    return Images.of(Listed(pixels, name))


def _with_one_spelling(given: dict[str, Any], source: str, spec: DataSpec) -> dict[str, Any]:
    """Refuses labels such as cat and Cat, or else merges or keeps them as the spec says."""
    if spec.similar_labels == "keep" or spec.columns.is_legacy or "class_names" in given:
        return given
    names = [name for name in arrays.LABELS if name in given]
    labels = {name: as_labels(given[name], f"{source}: {name}") for name in names}
    labels = {name: column for name, column in labels.items() if column.dtype.kind == "U"}
    if spec.similar_labels == "merge" and labels:
        found, counts = np.unique(np.concatenate([*labels.values()]), return_counts=True)
        commonest = {spelling(label): label for label in found[np.argsort(counts, kind="stable")]}
        merged = np.array([commonest[spelling(label)] for label in found])
        labels = {name: merged[np.searchsorted(found, own)] for name, own in labels.items()}
    for column in [*labels.values()][:1]:
        refuse_slips(np.unique(column).tolist(), source, "data.similar_labels")
    return given | labels


def _parted(dataset: Dataset, splits_classes: bool) -> Dataset:
    """Holds out the test examples, then those for validation, then any for thresholds."""
    spec = dataset.spec
    fraction, seed = spec.validation_fraction or 0, spec.split_seed
    if splits_classes and spec.test_class_fraction:
        dataset = class_splits.for_testing(dataset, spec.test_class_fraction)
    if spec.folds and not dataset.test:
        dataset = holding_out.with_fold(dataset, spec.fold, spec.folds, seed)
    dataset = holding_out.with_held_out(dataset, "test", spec.test_fraction, seed)
    if splits_classes and spec.validation_by_class:
        return class_splits.for_validation(dataset, fraction, seed)
    dataset = holding_out.with_held_out(dataset, "val", fraction, seed)
    return holding_out.with_held_out(dataset, "calibration", fraction * spec.calibrates, seed)


def _with_record(dataset: Dataset) -> Dataset:
    """Fills any empty cells, and notes what trains. No repeat of that stays among the held-out."""
    own, inherited = np.unique(dataset.train.hashes), dataset.trained_on.inherited
    if not dataset.spec.columns.is_legacy:
        dataset = holding_out.without_repeats(dataset, np.union1d(own, inherited))
    given, dataset = dataset, filled(dataset)
    # A later table's cells are filled as it is read, so filled rows are hashed again.
    if dataset.train.inputs is not given.train.inputs:
        own = np.union1d(own, keys_of(dataset.train.inputs))
    tested = ""
    if dataset.test and given.test:
        is_same = dataset.test.inputs is given.test.inputs
        tested = digest_of(given.test.hashes if is_same else keys_of(dataset.test.inputs))
    return dataclasses.replace(dataset, trained_on=TrainedOn(own, inherited, tested))


def _with_ood_classes(dataset: Dataset, held: tuple[str, ...], source: str) -> Dataset:
    if not held:
        return dataset
    names = dataset.classes.names
    for name in (name for name in held if name not in names):
        raise UserError(f'data.ood_classes: {source} has no class "{name}". {suggest(name, names)}')
    leaves_enough = len(set(held)) <= len(names) - 2
    require(leaves_enough, "data.ood_classes", held, "such that two classes remain")
    return class_splits.as_ood(dataset, np.array([names.index(name) for name in held]))


def _groups(given: arrays.Arrays, tree_name: str, source: str) -> dict[str, str]:
    """The top group of each class, by name."""
    names = arrays.classes_in(given, arrays.LABELS, source).names
    if not names:
        raise UserError(f"data.group_by has no effect: {source} has no labels. Set it to none.")
    try:
        tree = LabelTree.load(tree_name, names)
    except UserError as error:
        raise UserError(f"data.group_by: {error} To keep the labels, set it to none.") from error
    return dict(zip(names, (tree.names[at] for at in layout.groups_at(tree, 1)), strict=True))


def grouped(given: arrays.Arrays, groups: Mapping[str, str], source: str) -> dict[str, Any]:
    """The arrays, with each label replaced by the name of its group."""
    classes = arrays.classes_in(given, arrays.LABELS, source)
    if stray := [name for name in classes.names if name not in groups]:
        raise UserError(
            f"{source} has the classes {listing(stray)}, which are in none of the run's groups. "
            "Label it as the run's own data was."
        )
    renamed = dataclasses.replace(classes, names=tuple(groups[name] for name in classes.names))
    return by_name(given, renamed, source)


def by_name(given: arrays.Arrays, classes: Classes, source: str) -> dict[str, Any]:
    """The arrays, with each label replaced by its class's name."""
    names = np.array(classes.names)
    labels = {
        name: names[classes.encode(as_labels(given[name], source), f"{source}: {name}")]
        for name in arrays.LABELS
        if name in given
    }
    return {name: part for name, part in given.items() if name != "class_names"} | labels
