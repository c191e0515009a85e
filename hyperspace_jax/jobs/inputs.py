"""Loads the data and the tree that a config names, or that a caller passes."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from hyperspace_jax.config import options
from hyperspace_jax.data import arrays, opening, sources
from hyperspace_jax.data.dataset import HELD_OUT, Dataset, without_classes
from hyperspace_jax.data.images import Framing
from hyperspace_jax.errors import UserError, listing, require, suggest
from hyperspace_jax.io import files
from hyperspace_jax.jobs import image_inputs
from hyperspace_jax.labels import Classes, as_labels
from hyperspace_jax.registry import values
from hyperspace_jax.runs.folder import Manifest, Supervision, roles_in
from hyperspace_jax.tables import tabular
from hyperspace_jax.trees import LabelTree, layout

Data = Any  # A name, a path, arrays named as in an .npz file, a data frame, `(x, y)`, or an array.
Tree = files.PathLike | LabelTree  # A shipped tree's name, a path, or the tree itself.


def with_data_name(settings: options.Settings, data: Data | None) -> options.Settings:
    """The settings with `data.name` set to where the data can be found again, if anywhere."""
    name = settings["data.name"] if data is None else data
    settings = settings | {"ood.sets": tuple(map(sources.portable_name, settings["ood.sets"]))}
    if not sources.is_named(name):
        return settings | {"data.name": None}
    return settings | {"data.name": sources.portable_name(values.coerce("data", name, str))}


def read_arrays(
    settings: options.Settings,
    data: Data | None,
    *,
    needs_labels: bool = True,
    roles: tabular.Roles | None = None,
) -> tuple[arrays.Arrays, str]:
    """Returns the selected arrays, and what to call them in messages."""
    roles = roles or roles_in(settings)
    if data is not None and not sources.is_named(data):
        return sources.read_memory(data, needs_labels=needs_labels, roles=roles), "The data"
    name = with_data_name(settings, data)["data.name"]
    if name is None:
        raise UserError(f"No data is named. Pass --data (in Python, data=) with {sources.KINDS}.")
    return sources.read_source(
        name, tfds_dir=settings["data.tfds_dir"], needs_labels=needs_labels, roles=roles
    ), name


def load_dataset(
    settings: options.Settings,
    data: Data | None,
    supervision: Supervision = "labels",
    groups: dict[str, str] | None = None,
    framing: Framing | None = None,
) -> Dataset:
    given, source = read_arrays(settings, data, needs_labels=supervision == "labels")
    if "x_val" in given and not settings["data.validation_fraction"]:
        given = arrays.with_validation_in_training(given, source)
    if "x_val" in given and supervision != "given_pairs":
        options.refuse_unless_default(
            settings,
            ("data.validation_fraction", "data.split_seed"),
            f"{source} has validation examples of its own. Leave the option out, or move x_val and "
            "y_val into the training examples.",
        )
    given = image_inputs.opened(given, source, settings, framing)
    if settings["data.group_by"]:
        groups = groups or _groups(given, settings["data.group_by"], source)
        given = _grouped(given, groups, source)
    dataset = arrays.build_dataset(
        given,
        source,
        validation_fraction=settings["data.validation_fraction"] * (supervision != "given_pairs"),
        split_seed=settings["data.split_seed"],
        needs_labels=supervision == "labels",
        classes=None
        if supervision == "labels"
        else arrays.classes_in(given, arrays.LABELS, source),
    )
    dataset = dataclasses.replace(dataset, groups=groups)
    held, names = settings["data.ood_classes"], dataset.classes.names
    for name in held:
        if name not in names:
            raise UserError(
                f'data.ood_classes: {source} has no class "{name}". {suggest(name, names)}'
            )
    leaves_enough = not held or len(set(held)) <= len(names) - 2
    require(leaves_enough, "data.ood_classes", held, "such that two classes remain")
    return without_classes(dataset, np.array([names.index(n) for n in held])) if held else dataset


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
    group_of = np.array([groups[name] for name in classes.names])
    labels = {
        name: group_of[classes.encode(as_labels(given[name], source), f"{source}: {name}")]
        for name in arrays.LABELS
        if name in given
    }
    return {name: part for name, part in given.items() if name != "class_names"} | labels


def with_tree_name(settings: options.Settings, tree: Tree | None) -> options.Settings:
    if tree is None:
        return settings
    name = None if isinstance(tree, LabelTree) else values.coerce("tree", tree, str)
    return settings | {"tree.name": name}


def load_tree(settings: options.Settings, classes: Classes, tree: Tree | None) -> LabelTree | None:
    """The given tree, or else the config's, with its classes in the data's order."""
    source = settings["tree.name"] if tree is None else tree
    if source is None:
        if settings["tree_loss.name"] != "none":
            raise UserError(
                f"{settings['tree_loss.name']} needs a label tree. Pass --tree (in Python, tree=) "
                "with a table of parent and child, nested JSON, or one path per class."
            )
        ball = ("tree.curvature", "tree.typical_norm", "tree.max_norm")
        options.refuse_unless_default(settings, ball, "there is no tree. Pass --tree.")
        return None
    if not len(classes):
        raise UserError("The tree has no effect, since the data has no labels. Leave it out.")
    if settings["tree.curvature"] is not None:
        reason = "tree.curvature is set. Leave one of them out."
        options.refuse_unless_default(settings, ["tree.typical_norm"], reason)
    if not isinstance(source, LabelTree):
        return LabelTree.load(source, classes.names)
    node_of = dict(zip(source.class_names, source.class_nodes, strict=True))
    if missing := [name for name in classes.names if name not in node_of]:
        raise UserError(
            f"The tree lacks the classes {listing(missing)}. Build it with the data's class names."
        )
    nodes = tuple(node_of[name] for name in classes.names)
    return dataclasses.replace(source, class_names=classes.names, class_nodes=nodes)


def load_test_split(manifest: Manifest, data: Data) -> Dataset:
    """The test and OOD examples of other data, checked against a run; no training examples."""
    given, source = read_arrays(
        manifest.settings, data, roles=tabular.USUAL.after(manifest.reader.roles)
    )
    given = _grouped(given, manifest.groups, source) if manifest.groups else given
    is_whole = "feature_names" in given or isinstance(data, tuple) or opening.has_images(given)
    name = "train" if is_whole and not {"x_test", "x_val"} & set(given) else "test"
    unread = ("x_train", "x_val") if name == "test" else ()
    given = {key: part for key, part in given.items() if key not in unread}
    given = manifest.reader.opened(given, skip=manifest.settings["data.skip_unreadable"])
    given = _with_held_out_rows_apart(given, name, manifest, source)
    classes = manifest.classes
    if manifest.learns_from_pairs and not manifest.tree:  # Clusters take any labels.
        classes = arrays.classes_in(given, arrays.LABELS, source)
    split = arrays.read_split(given, name, source, classes, manifest.input_shape, True)
    if split is None:
        remedy = (
            "Give the folder of the split to evaluate" if is_whole else "Save the examples as those"
        )
        raise UserError(f"{source} has no x_test and y_test. {remedy}.")
    ood_sets = arrays.read_ood_sets(given, source, manifest.input_shape)
    return Dataset(classes, split.take(np.arange(0)), None, split, ood_sets)


def _with_held_out_rows_apart(
    given: dict[str, Any], split: str, manifest: Manifest, source: str
) -> dict[str, Any]:
    """Makes the examples of the run's `data.ood_classes` an OOD set, as in training."""
    x, y, held = f"x_{split}", f"y_{split}", manifest.settings["data.ood_classes"]
    if not held or x not in given or y not in given or len(given[x]) != len(given[y]):
        return given
    labels, rows = as_labels(given[y], f"{source}: {y}"), arrays.as_inputs(given[x], source)
    classes = Classes.find(
        as_labels(given.get("y_train", labels), source), given.get("class_names"), source
    )
    name_of = dict(zip(classes.labels, classes.names, strict=True))
    is_held = np.array([name_of.get(label) in held for label in labels.tolist()], bool)
    apart = {f"x_ood_{HELD_OUT}": rows[is_held]} if is_held.any() else {}
    rest = {name: array for name, array in given.items() if name != f"id_{split}"}
    return rest | {x: rows[~is_held], y: labels[~is_held], **apart}
