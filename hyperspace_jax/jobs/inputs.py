"""Loads the data and the tree that a config names, or that a caller passes."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from hyperspace_jax.data import arrays, class_splits, opening, sources
from hyperspace_jax.data.dataset import NO_CLASSES, Dataset, filled, with_validation
from hyperspace_jax.data.images import ResizeCrop
from hyperspace_jax.errors import UserError, listing, require, suggest
from hyperspace_jax.io import files
from hyperspace_jax.jobs import fetching, image_inputs
from hyperspace_jax.jobs.supervision import BY_CLASS, Supervision
from hyperspace_jax.labels import Classes, as_labels
from hyperspace_jax.models.registry import MODELS
from hyperspace_jax.options.manifest import Manifest, column_spec_in
from hyperspace_jax.options.table import Config
from hyperspace_jax.registry import values
from hyperspace_jax.tables.column_spec import DEFAULT_COLUMNS, ColumnSpec
from hyperspace_jax.trees import LabelTree, layout, reading

Data = Any  # A name, a path, arrays named as in an .npz file, a data frame, `(x, y)`, or an array.
Tree = files.PathLike | LabelTree  # A shipped tree's name, a path, or the tree itself.


def name_of(config: Config, data: Data | None) -> str | None:
    """Where the data can be found again, if anywhere."""
    name = config.data.name if data is None else data
    is_named = sources.is_named(name)
    return sources.portable_name(values.coerce("data", name, str)) if is_named else None


def read_arrays(
    config: Config,
    data: Data | None,
    *,
    needs_labels: bool = True,
    column_spec: ColumnSpec | None = None,
) -> tuple[arrays.Arrays, str]:
    """Returns the selected arrays, and what to call them in messages."""
    column_spec = column_spec or column_spec_in(config)
    if data is not None and not sources.is_named(data):
        return sources.read_memory(
            data, needs_labels=needs_labels, column_spec=column_spec
        ), "The data"
    name = name_of(config, data)
    if name is None:
        raise UserError(f"No data is named. Pass --data (in Python, data=) with {sources.KINDS}.")
    return sources.read_source(
        name, tfds_dir=config.data.tfds_dir, needs_labels=needs_labels, column_spec=column_spec
    ), name


def load_dataset(
    config: Config,
    data: Data | None,
    supervision: Supervision,
    resize_crop: ResizeCrop | None = None,
    stored: Manifest | None = None,
    *,
    as_released: bool = False,
) -> Dataset:
    """With a `stored` run, the data is read as it was for that run."""
    if stored:
        fetching.fetch_all(config, name_of(config, data))
    column_spec = column_spec_in(
        config, as_released=stored.reads_as_released if stored else as_released
    )
    given, source = read_arrays(
        config, data, needs_labels=supervision.needs_labels, column_spec=column_spec
    )
    if stored:
        groups, integers = stored.groups, stored.integers
    else:
        is_users = MODELS.is_users(config.model.name)
        groups, integers = None, is_users and arrays.holds_integers(given.get("x_train"))
    by_class = config.data.validation_by_class
    if "x_val" in given and (by_class or not config.data.validation_fraction):
        given = arrays.with_validation_in_training(given, source, integers)
    if "x_val" in given and supervision.holds_out:
        config.refuse_unless_default(
            ("data.validation_fraction", "data.split_seed", "data.validation_by_class"),
            f"{source} has validation examples of its own. Leave the option out, or move x_val and "
            "y_val into the training examples.",
        )
    given = image_inputs.opened(given, source, config, resize_crop, column_spec)
    if config.data.group_by:
        groups = groups or _groups(given, config.data.group_by, source)
        given = _grouped(given, groups, source)
    classes = (
        arrays.classes_in(given, arrays.LABELS, source) if supervision.finds_clusters else None
    )
    if not (supervision.needs_labels or supervision.finds_clusters or "y_train" in given):
        config.refuse_unless_default(BY_CLASS, f"{source} has no training labels.")
        classes = NO_CLASSES
    fraction = config.data.validation_fraction * supervision.holds_out
    dataset = arrays.build_dataset(
        given,
        source,
        validation_fraction=0 if any(config.flat()[name] for name in BY_CLASS) else fraction,
        split_seed=config.data.split_seed,
        needs_labels=supervision.needs_labels,
        classes=classes,
        integers=integers,
        allows_unseen=_allows_unseen(config, supervision)
        or bool(stored and stored.has_unseen_classes),
    )
    if dataset.gallery and not _allows_unseen(config, supervision):
        raise UserError(f"{source} has a gallery, for retrieval. Set evaluation.retrieval=true.")
    dataset = _with_classes_apart(dataclasses.replace(dataset, groups=groups), config)
    held, names = config.data.ood_classes, dataset.classes.names
    for name in held:
        if name not in names:
            raise UserError(
                f'data.ood_classes: {source} has no class "{name}". {suggest(name, names)}'
            )
    leaves_enough = not held or len(set(held)) <= len(names) - 2
    require(leaves_enough, "data.ood_classes", held, "such that two classes remain")
    indices = np.array([names.index(name) for name in held])
    return filled(class_splits.as_ood(dataset, indices) if held else dataset)


def _allows_unseen(config: Config, supervision: Supervision) -> bool:
    """Otherwise a label that training lacks is more likely a mistake."""
    is_asked = config.evaluation.retrieval or "retrieval" in config.evaluation.extra
    return is_asked or supervision.retrieves or any(config.flat()[name] for name in BY_CLASS)


def _with_classes_apart(dataset: Dataset, config: Config) -> Dataset:
    data = config.data
    if data.test_class_fraction:
        dataset = class_splits.for_testing(dataset, data.test_class_fraction)
    if data.validation_by_class:
        return class_splits.for_validation(dataset, data.validation_fraction, data.split_seed)
    if data.test_class_fraction:
        return with_validation(dataset, data.validation_fraction, data.split_seed)
    return dataset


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


def _grouped(given: arrays.Arrays, groups: Mapping[str, str], source: str) -> dict[str, Any]:
    """The arrays, with each label replaced by the name of its group."""
    classes = arrays.classes_in(given, arrays.LABELS, source)
    if stray := [name for name in classes.names if name not in groups]:
        raise UserError(
            f"{source} has the classes {listing(stray)}, which are in none of the run's groups. "
            "Label it as the run's own data was."
        )
    grouped = dataclasses.replace(classes, names=tuple(groups[name] for name in classes.names))
    return _by_name(given, grouped, source)


def load_tree(
    config: Config, classes: Classes, tree: Tree | None, *, as_released: bool = False
) -> LabelTree | None:
    """The given tree, or else the config's, with its classes in the data's order."""
    source = config.tree.name if tree is None else tree
    if source is None:
        if config.tree_loss.name != "none":
            raise UserError(
                f"{config.tree_loss.name} needs a label tree. Pass --tree (in Python, tree=) "
                "with a table of parent and child, nested JSON, or one path per class."
            )
        ball = ("tree.curvature", "tree.typical_norm", "tree.max_norm")
        config.refuse_unless_default(ball, "there is no tree. Pass --tree.")
        return None
    if not len(classes):
        raise UserError("The tree has no effect, since the data has no labels. Leave it out.")
    if config.tree.curvature is not None:
        reason = "tree.curvature is set. Leave one of them out."
        config.refuse_unless_default(["tree.typical_norm"], reason)
    if not isinstance(source, LabelTree):
        return LabelTree(**reading.read(source, classes.names, as_released=as_released))
    node_of = dict(zip(source.class_names, source.class_nodes, strict=True))
    if missing := [name for name in classes.names if name not in node_of]:
        raise UserError(
            f"The tree lacks the classes {listing(missing)}. Build it with the data's class names."
        )
    nodes = tuple(node_of[name] for name in classes.names)
    return dataclasses.replace(source, class_names=classes.names, class_nodes=nodes)


def load_test_split(
    manifest: Manifest,
    data: Data,
    supervision: Supervision,
    column_spec: ColumnSpec = DEFAULT_COLUMNS,
) -> Dataset:
    """The test and OOD examples of other data, checked against a run; no training examples."""
    given, source = read_arrays(
        manifest.config, data, column_spec=column_spec.after(manifest.reader.column_spec)
    )
    given = _grouped(given, manifest.groups, source) if manifest.groups else given
    is_whole = "feature_names" in given or isinstance(data, tuple) or opening.has_images(given)
    name = "train" if is_whole and not {"x_test", "x_val"} & set(given) else "test"
    unread = ("x_train", "x_val") if name == "test" else ()
    given = {key: part for key, part in given.items() if key not in unread}
    given = manifest.reader.opened(given, skip=manifest.config.data.skip_unreadable)
    own = _other_numbering(given, manifest.classes, source)
    given, classes = _with_ood_classes_apart(given, name, manifest, source), manifest.classes
    if own:
        given, classes = _by_name(given, own, source), Classes(classes.names, classes.names)
    if supervision.finds_clusters and not manifest.tree:  # Clusters take any labels.
        classes = arrays.classes_in(given, arrays.LABELS, source)
    unseen = NO_CLASSES
    if manifest.has_unseen_classes or _allows_unseen(manifest.config, supervision):
        unseen = arrays.unseen_in(
            {n: given[n] for n in (f"y_{name}", "y_gallery") if n in given}, classes, source
        )
    split = arrays.read_split(
        given, name, source, classes + unseen, manifest.input_shape, True, manifest.integers
    )
    if split is None:
        remedy = (
            "Give the folder of the split to evaluate" if is_whole else "Save the examples as those"
        )
        raise UserError(f"{source} has no x_test and y_test. {remedy}.")
    ood_sets = arrays.read_ood_sets(given, source, manifest.input_shape, manifest.integers)
    gallery = arrays.read_gallery(given, source, classes + unseen, split, manifest.integers)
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


def _by_name(given: arrays.Arrays, classes: Classes, source: str) -> dict[str, Any]:
    """The arrays, with each label replaced by its class's name."""
    names = np.array(classes.names)
    labels = {
        name: names[classes.encode(as_labels(given[name], source), f"{source}: {name}")]
        for name in arrays.LABELS
        if name in given
    }
    return {name: part for name, part in given.items() if name != "class_names"} | labels


def _with_ood_classes_apart(
    given: dict[str, Any], split: str, manifest: Manifest, source: str
) -> dict[str, Any]:
    """Makes the examples of the run's `data.ood_classes` an OOD set, as in training."""
    x, y, held = f"x_{split}", f"y_{split}", manifest.config.data.ood_classes
    if not held or x not in given or y not in given or len(given[x]) != len(given[y]):
        return given
    labels, inputs = (
        as_labels(given[y], f"{source}: {y}"),
        arrays.as_inputs(given[x], source, None, manifest.integers),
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
