"""Tables inside a folder of images, which say what the folders' names do not."""

import os
import warnings
from pathlib import Path
from typing import Any

from hyperspace_jax import tables
from hyperspace_jax.data import listed
from hyperspace_jax.data.image_files import Files
from hyperspace_jax.data.images import Images
from hyperspace_jax.errors import UserError, listing
from hyperspace_jax.io import files
from hyperspace_jax.tables import columns, inputs, splits, tabular, text
from hyperspace_jax.tables.column_spec import ColumnSpec

HOW_TO_WRITE = (
    "Write a CSV file with the columns path, label and split, and a line such as "
    '"train/00001.jpg,sparrow,train" for each image. Put it where those paths start, and give it '
    "as the data."
)
_SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", ".parquet")
_MAX_FILES = 64  # In one folder. With more, they are notes on each image.


def read(
    root: Path, paths: list[str], others: list[str], labels: tabular.Labels, spec: ColumnSpec
) -> dict[str, Any] | None:
    """None if no table labels the images. `others` are the files below `root` that are none."""
    found = [
        (root / name, table) for name in _likely(others) if (table := _list(root / name, spec))
    ]
    if not found:
        return None
    by_split = [(split, path) for path, table in found if (split := _split(path, table, root))]
    chosen = dict(by_split or [("train", path) for path, _ in found[:1]])
    if len(chosen) < len(by_split or found):
        names = listing(path.relative_to(root) for path, _ in found)
        raise UserError(
            f"{root} has several lists of images: {names}. Give one of them as the data."
        )
    given = listed.read_splits(chosen, labels, spec)
    _check_whole(root, paths, given, listing(path.name for path in chosen.values()))
    return given


def _likely(others: list[str]) -> list[str]:
    near = [name for name in others if name.count("/") < 2 and name.lower().endswith(_SUFFIXES)]
    folders = [name.rpartition("/")[0] for name in near]
    few = {folder for folder in set(folders) if folders.count(folder) <= _MAX_FILES}
    return [name for name, folder in zip(near, folders, strict=True) if folder in few]


def _list(path: Path, spec: ColumnSpec) -> tables.Table | None:
    """The table, if its header names both images and labels."""
    images = [text.as_name(spec.input)] if spec.input else inputs.OF_IMAGES
    labels = [text.as_name(spec.label)] if spec.label else inputs.OF_LABELS
    if path.suffix.lower() != ".parquet":  # So that a large file of another kind is never read.
        with files.opened(path) as file:
            top = file.read(2**14).replace(b"\0", b"").decode(errors="ignore").casefold()
        images, labels = ([name for name in names if name in top] for names in (images, labels))
    for image, label in ((image, label) for image in images for label in labels):
        table = tables.read_if_it_has(path, (image, label))
        if table and inputs.holds_images(table, table.columns.index(image)):
            return table
    return None


def _split(path: Path, table: tables.Table, root: Path) -> str | None:
    if beside := path.parent != root and splits.within(path.parent.name):
        return beside
    has_column = columns.SPLIT in inputs.with_usual_splits(table).columns
    return "train" if has_column and not splits.within(path.stem) else splits.within(path.stem)


def _check_whole(root: Path, paths: list[str], given: dict[str, Any], lists: str) -> None:
    """A list of a few chosen images must not stand for the whole folder."""
    named = {
        os.path.normpath(part.store.path(at))
        for part in given.values()
        if isinstance(part, Images) and isinstance(part.store, Files)
        for at in part.positions
    }
    lacking = [path for path in paths if os.path.normpath(root / path) not in named]
    if not lacking:
        return
    fault = f"{len(lacking):,} of the {len(paths):,} images in {root}, such as {lacking[0]}"
    tops = {path.partition("/")[0] for path in {*paths} - {*lacking}}
    if len(lacking) > len(paths) / 2 or any(path.partition("/")[0] in tops for path in lacking):
        raise UserError(
            f"{lists} lacks {fault}. To use only those that it has, give the table itself as the "
            "data. To label the images by their folders, move it away."
        )
    warnings.warn(f"{lists} lacks {fault}, so those are left out.", stacklevel=2)
