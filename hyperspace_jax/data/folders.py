"""Folders of image files, with or without labels and splits."""

import warnings
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from hyperspace_jax.data import folder_tables, hub
from hyperspace_jax.data.image_files import Files, as_name, as_names
from hyperspace_jax.data.images import Images
from hyperspace_jax.errors import UserError, listing
from hyperspace_jax.io import files
from hyperspace_jax.tables import splits as split_names
from hyperspace_jax.tables import tabular, text
from hyperspace_jax.tables.column_spec import ColumnSpec
from hyperspace_jax.tables.inputs import is_image

_UNLABELLED = ("pred", "predict", "unlabeled", "unlabelled")


def read(root: Path, *, needs_labels: bool, column_spec: ColumnSpec) -> dict[str, Any]:
    """Labels the images by any table among them, and otherwise by their folders."""
    paths, others = _contents(root)
    labels: tabular.Labels = "required" if needs_labels else "optional"
    if not paths and hub.holds_a_data_set(others):
        return hub.read(f"{hub.PREFIX}{root}", labels, column_spec)
    if not column_spec.is_legacy and (
        given := folder_tables.read(root, paths, others, labels, column_spec)
    ):
        return given
    column_spec.refuse(str(root))
    if "wnids.txt" in others:
        return _tiny_imagenet(root)
    paths = paths or image_paths(root)  # It words the error.
    if not column_spec.is_legacy and (fault := _not_classes(root, paths)):
        if needs_labels:
            raise UserError(fault)
        warnings.warn(f"No image gets a label, since {fault}", stacklevel=2)
        return {"x_train": Images.of(Files(root, paths)), "id_train": as_names(paths)}
    return _by_folders(root, paths, needs_labels, column_spec.as_released)


def _by_folders(
    root: Path, paths: list[str], needs_labels: bool, as_released: bool
) -> dict[str, Any]:
    below = defaultdict(list)
    for path in paths:
        below[path.partition("/")[0]].append(path)
    # Archives often unpack to seg_train/seg_train/CLASS. The first release took those for classes.
    depths = {top: 1 if as_released else _class_depth(inside) for top, inside in below.items()}
    splits = {top: split_names.named(top) for top in below}
    if not _is_split(below):
        splits = {} if as_released else _splits_in_names(below, depths)
    if train := next((top for top in splits if splits[top] == "train"), None):
        depths = {top: min(depth, depths[train]) for top, depth in depths.items()}
    if not splits:
        _refuse_unknown_splits(root, paths, depths)
        return _split(root, "train", paths, 0, needs_labels)
    arrays: dict[str, Any] = {}
    for top, inside in below.items():
        split, depth = splits[top], depths[top]
        if split_names.is_ood(top):
            arrays[f"x_{split_names.named(top)}"] = Images.of(Files(root, inside))
        elif split is None and top.lower().endswith(_UNLABELLED):
            warnings.warn(f"{root / top} is no split, so it is left out.", stacklevel=2)
        elif split is None or f"x_{split}" in arrays:
            raise UserError(
                f'{root} has "{top}" beside its splits. Keep one each of train, val, test (or '
                "query) and gallery there, and any OOD sets as ood_NAME."
            )
        elif split != "train" and needs_labels and all(p.count("/") == depth for p in inside):
            warnings.warn(f"{root / top} has no class folders, so it is left out.", stacklevel=2)
        else:
            arrays |= _split(root, split, inside, depth, needs_labels)
    return arrays


def unlabelled(root: Path) -> tuple[Images, np.ndarray]:
    """Every image below `root`, and its id."""
    paths = image_paths(root)
    return Images.of(Files(root, paths)), as_names(paths)


def by_class(root: Path) -> tuple[Images, np.ndarray]:
    """Every image below `root`, and the name of the folder in `root` that holds it."""
    arrays = _split(root, "train", image_paths(root), 0, needs_labels=True)
    return arrays["x_train"], arrays["y_train"]


def image_paths(root: Path) -> list[str]:
    if not (paths := _contents(root)[0]):
        raise UserError(f"{root} holds no image files. Check the path, or unpack them there.")
    return paths


def _contents(root: Path) -> tuple[list[str], list[str]]:
    """The images and the other files, in the same order on every system, without hidden ones."""
    with files.reading(root):
        paths = sorted(_walk(root, "", frozenset()), key=lambda path: as_name(path).split("/"))
    return [*filter(is_image, paths)], [path for path in paths if not is_image(path)]


def _not_classes(root: Path, paths: list[str]) -> str | None:
    """Why the top folders are no classes, if they are splits with no labels, or a wrapper."""
    inner = defaultdict(set)
    for top, *below in (path.split("/") for path in paths if "/" in path):
        inner[top].update(below[:-1][:1])
    if len(inner) == 1 and len(inner[top]) > 1 and not split_names.named(top):
        return (
            f"{root} holds only {top}/, which is no class. Give {root / top} for all its images, "
            f"labelled by their folders. To keep a published split, list them instead. "
            f"{folder_tables.HOW_TO_WRITE}"
        )
    alike = defaultdict(list)  # bullet_train and test_tube are classes, but not x_train and x_test.
    for top in (top for top in inner if len(inner[top]) < 2 and not split_names.named(top)):
        alike[split_names.WORD.sub("*", top.lower())].append(top)
    for rest, tops in alike.items():
        is_wrapped = any(path.startswith(f"{tops[0]}/") and path.count("/") > 2 for path in paths)
        if "*" in rest and len(tops) > 1 and not is_wrapped:
            return (
                f"{listing(tops)} in {root} are splits, and hold no class folders. "
                f"{folder_tables.HOW_TO_WRITE}"
            )
    return None


def _is_split(tops: Collection[str]) -> bool:
    """Among many classes, "train" is a vehicle."""
    named = [top for top in tops if split_names.named(top)]
    plain = [top for top in named if top.lower() not in ("gallery", "query", "dev")]
    return len(named) == len(tops) or len(plain) > 1


def _class_depth(inside: list[str]) -> int:
    """1, or more where the top folder holds only another that is named as it is, or `images`."""
    top, *inner = inside[0].lower().split("/")[:-1] or [""]
    depth, wrapper = 1, f"{top}/"
    for name in inner:
        wrapper += f"{name}/"
        if name not in (top, "images") or not all(p.lower().startswith(wrapper) for p in inside):
            break
        depth += 1
    return depth


def _splits_in_names(
    below: Mapping[str, list[str]], depths: Mapping[str, int]
) -> dict[str, str | None]:
    """Finds splits in folders named like seg_train and seg_test, if those hold class folders."""
    splits = {top: split_names.within(top) for top in below}
    named = [split for split in splits.values() if split in ("train", "val", "test")]
    if "train" not in named or len(set(named)) < max(len(named), 2):
        return {}
    (train,) = (top for top in below if splits[top] == "train")
    classes = {tuple(path.split("/")[depths[train] : -1][:1]) for path in below[train]}
    return splits if len(classes) > 1 and () not in classes else {}


def _refuse_unknown_splits(root: Path, paths: list[str], depths: Mapping[str, int]) -> None:
    """`train/CLASS` beside `eval/CLASS` would otherwise make the classes "train" and "eval"."""
    inner = defaultdict(set)
    for parts in (path.split("/") for path in paths):
        inner[parts[0]].update(parts[depths[parts[0]] : -1][:1])
    if odd := [
        top for top in inner if split_names.WORD.search(top.lower()) and len(inner[top]) > 1
    ]:
        raise UserError(
            f"{root / odd[0]} looks like a split, but {root} holds {listing(inner)}. Name the "
            "splits train, val and test, or give one split's folder."
        )


def _walk(folder: Path, prefix: str, above: frozenset[Path]) -> Iterator[str]:
    if (real := folder.resolve() if files.is_local(folder) else folder) in above:
        return  # A link to a folder that holds it.
    inner, others = (
        [n for n in names if n[0] != "." and n != "__MACOSX"] for names in files.entries(folder)
    )
    yield from (prefix + name for name in others)
    for name in inner:
        yield from _walk(folder / name, f"{prefix}{name}/", above | {real})


def _split(
    root: Path, split: str, paths: list[str], depth: int, needs_labels: bool
) -> dict[str, Any]:
    arrays = {f"x_{split}": Images.of(Files(root, paths)), f"id_{split}": as_names(paths)}
    if loose := [path for path in paths if path.count("/") == depth]:
        if needs_labels or len(loose) < len(paths):
            fault = (
                f"{root / loose[0]} is in no class's folder ({len(loose)} of {len(paths)} images "
                "are not). Put each image in a folder that is named after its class, or list them. "
                f"{folder_tables.HOW_TO_WRITE}"
            )
            if needs_labels:
                raise UserError(fault)
            warnings.warn(f"No image gets a label, since {fault}", stacklevel=2)
        return arrays
    return arrays | {f"y_{split}": as_names([path.split("/")[depth] for path in paths])}


def _tiny_imagenet(root: Path) -> dict[str, Any]:
    """Reads Tiny ImageNet. Its test labels are withheld, so its `val` images are the test set."""
    train = [f"train/{path}" for path in image_paths(root / "train")]
    test = [f"val/{path}" for path in image_paths(root / "val")]
    arrays = _split(root, "train", train, 1, True) | _split(root, "test", test, 1, True)
    if all(path.startswith("val/images/") for path in test):  # Not yet sorted into classes.
        index = root / "val" / "val_annotations.txt"
        lines = map(str.split, text.read_text(index).splitlines())
        label_of = {f"val/images/{cells[0]}": cells[1] for cells in lines if len(cells) > 1}
        if odd := sorted(set(test) ^ set(label_of)):
            raise UserError(
                f"{index} and the images beside it differ in {listing(odd, 3)}. Unpack the data "
                "set again."
            )
        arrays["y_test"] = np.array([label_of[path] for path in test])
    return arrays
