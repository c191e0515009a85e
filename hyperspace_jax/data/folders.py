"""Folders of image files, with or without labels and splits."""

import functools
import os
import re
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hyperspace_jax.data.images import Images
from hyperspace_jax.errors import UserError, listing
from hyperspace_jax.io import files
from hyperspace_jax.tables import text

# Formats that cannot be decoded are listed too, so that they are named and not passed over.
_IMAGE = re.compile(
    r".*\.(jpe?g|jpe|jfif|png|bmp|gif|tiff?|webp|p[bgpn]m|hei[cf]|avif|jxl|jp2|svg|eps|psd|dng|cr2"
    r"|nef|dcm)",
    re.IGNORECASE | re.DOTALL,
)
_SPLIT_LIKE = re.compile(
    r"(?<![a-z])(train(ing)?|val(id|idation)?|test(ing)?|eval|dev)(set)?(?![a-z])"
)
_UNLABELLED = ("pred", "predict", "unlabeled", "unlabelled")
_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


class Files:
    """A store of the files at these paths below `root`."""

    def __init__(self, root: Path, paths: Sequence[str]) -> None:
        self._root, self._paths = root, paths

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, position: int) -> bytes:
        return self._path(position).read_bytes()

    def name(self, position: int) -> str:
        return str(self._path(position))

    def key(self, position: int) -> bytes:
        """train/cat/1.png and test/cat/1.png may have one size, so a split's name counts too."""
        *above, _, _ = parts = ("", *self._path(position).parts)
        split = next((name for name in above[:-4:-1] if _SPLIT_LIKE.search(name.lower())), "")
        return as_name("/".join([split, *parts[-2:], str(self._sizes[position])])).encode()

    def signature(self) -> bytes:
        return self._sizes.tobytes()

    @functools.cached_property
    def _sizes(self) -> np.ndarray:
        paths = map(self._path, range(len(self)))
        return np.array([files.size_of(path) if path.exists() else -1 for path in paths])

    def _path(self, position: int) -> Path:
        path = self._paths[position]
        return self._root / path if files.is_local(path) else files.any_path(path)


def read(root: Path, *, needs_labels: bool, as_released: bool = False) -> dict[str, Any]:
    """Names examples by their paths below `root`, and labels them by their folders."""
    if (root / "wnids.txt").is_file():
        return _tiny_imagenet(root)
    paths = image_paths(root)
    below = defaultdict(list)
    for path in paths:
        below[path.partition("/")[0]].append(path)
    # Archives often unpack to seg_train/seg_train/CLASS. The first release took those for classes.
    depths = {top: 1 if as_released else _class_depth(inside) for top, inside in below.items()}
    splits = {top: (_SPLITS | {"gallery": "gallery"}).get(top.lower()) for top in below}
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
        if split is None and top.lower().startswith("ood_"):
            arrays[f"x_ood_{top[4:]}"] = Images.of(Files(root, inside))
        elif split is None and top.lower().endswith(_UNLABELLED):
            warnings.warn(f"{root / top} is no split, so it is left out.", stacklevel=2)
        elif split is None or f"x_{split}" in arrays:
            raise UserError(
                f'{root} has "{top}" beside its splits. Keep one each of train, val, test and '
                "gallery there, and any OOD sets as ood_NAME."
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


def is_image(name: str) -> bool:
    return bool(_IMAGE.fullmatch(name))


def image_paths(root: Path) -> list[str]:
    """Lists the images in the same order on every system, without hidden files and folders."""
    with files.reading(root):
        paths = sorted(_walk(root, "", frozenset()), key=lambda path: as_name(path).split("/"))
    if not paths:
        raise UserError(f"{root} holds no image files. Check the path, or unpack them there.")
    return paths


def as_name(path: str) -> str:
    """Text that any table can hold, and that matches what people type."""
    return unicodedata.normalize("NFC", os.fsencode(path).decode(errors="backslashreplace"))


def as_names(paths: Sequence[str]) -> np.ndarray:
    return np.array([as_name(path) for path in paths])


def _is_split(tops: Collection[str]) -> bool:
    """Among many classes, "train" is a vehicle."""
    others = [top for top in tops if top.lower() not in _SPLITS and top.lower()[:4] != "ood_"]
    return not others or len(tops) - len(others) > 1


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
    splits = {}
    for top in below:
        found = _SPLIT_LIKE.search(top.lower())
        splits[top] = _SPLITS.get(found[1]) if found else None
    named = [split for split in splits.values() if split]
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
    if odd := [top for top in inner if _SPLIT_LIKE.search(top.lower()) and len(inner[top]) > 1]:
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
    yield from (prefix + name for name in others if is_image(name))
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
                "are not). Put each image in a folder that is named after its class."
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
