"""Examples that a table or a Python list gives: features, texts or images."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from hyperspace_jax.data import arrays, texts
from hyperspace_jax.data.image_files import Cells, Files, as_names
from hyperspace_jax.data.images import Images
from hyperspace_jax.data.texts import Texts
from hyperspace_jax.errors import UserError, listing
from hyperspace_jax.io import files
from hyperspace_jax.tables import Table, frames, inputs, splits, tabular
from hyperspace_jax.tables.column_spec import DEFAULT_COLUMNS, ColumnSpec


def read_table(source: Any, labels: tabular.Labels, column_spec: ColumnSpec) -> dict[str, Any]:
    """The arrays of a file, a data frame or a `Table`, with all its rows as training examples."""
    given = tabular.read(source, labels=labels, column_spec=column_spec)
    if not isinstance(column := given["x_train"], tabular.InputColumn):
        return given
    table, at = column.table, column.position
    carried = dict(given["carried_train"])
    cells = carried.pop(table.headers[at], None)
    cells = np.array(table.column(at), object) if cells is None else cells
    if not inputs.holds_images(table, at):
        return given | {"x_train": Texts(cells), "carried_train": carried | {inputs.TEXT: cells}}
    path = files.any_path(source) if isinstance(source, str | os.PathLike) else None
    if frames.are_images(table.cells[at]):
        store: Any = Cells(table.cells[at], path.parent if path else Path(), table.where)
    else:
        # A table that was saved on Windows has its separators.
        paths = [cell.replace("\\", "/") for cell in cells]
        store = Files(_start_of_paths(path, paths, table), paths, table.where)
    ids = {"id_train": as_names(cells.tolist())} if all(cells) else {}
    return ids | given | {"x_train": Images.of(store), "carried_train": carried}


def read_splits(
    tables: Mapping[str, Any], labels: tabular.Labels, column_spec: ColumnSpec
) -> dict[str, Any]:
    """The arrays of a table for each split. Any other split must have the first one's classes."""
    found: dict[str, Any] = {}
    for split, source in tables.items():
        own = read_table(source, "ignored" if splits.is_ood(split) else labels, column_spec)
        if len(tables) == 1 and "split_train" in own:
            return dict(arrays.by_split(own))
        own = {n.replace("_train", f"_{split}"): x for n, x in own.items() if n != "split_train"}
        for name in {"class_names", "feature_names"} & {*own} & {*found}:
            if own[name].tolist() != found[name].tolist():
                raise UserError(
                    f"{getattr(source, 'path', source)} has other {name.replace('_', ' ')} than "
                    "the split before it. Give all splits the same, in one order."
                )
        found |= own
    return found


def rows_of(values: Any, where: str, trained_on: ColumnSpec, *, are_texts: bool = False) -> Any:
    """A data frame's examples, or those that a list of strings stands for; or else `values`."""
    if frames.is_frame(values):
        column_spec = DEFAULT_COLUMNS.after(trained_on).keeping_rows()
        return read_table(values, "ignored", column_spec)["x_train"]
    is_list = isinstance(values, list | tuple) and values
    if is_list and isinstance(values[0], os.PathLike):
        return Images.of(Files(Path(), [*map(os.fspath, values)]))
    if not texts.are_strings(values):
        return values
    found = Texts.of(values, where)
    if not are_texts and 2 * sum(map(inputs.is_image, found.strings)) > len(found):
        return Images.of(Files(Path(), found.strings.tolist()))
    return found


def with_strings_read(given: Mapping[str, Any], source: str, spec: ColumnSpec) -> dict[str, Any]:
    return {
        name: rows_of(part, f"{source}: {name}", spec) if name.startswith("x_") else part
        for name, part in given.items()
    }


def _start_of_paths(file: Path | None, paths: list[str], table: Table) -> Path:
    """The table's own folder. Published lists may also start in a folder near it."""
    folder = file.parent if file else Path()
    few = paths[:: len(paths) // 8 + 1]
    if not file or not files.is_local(few[0]) or any((folder / path).exists() for path in few):
        return folder
    found = [near for near in _near(folder) if all((near / path).exists() for path in few)]
    split = splits.within(file.stem)
    found = [near for near in found if split and splits.within(near.name) == split] or found
    if len(found) > 1:
        raise UserError(
            f"{table.where(0)}: {few[0]} is in each of {listing(found)}. Start the paths at the "
            "table's own folder."
        )
    return found[0] if found else folder


def _near(folder: Path) -> Iterator[Path]:
    yield from (folder / name for name in sorted(files.entries(folder)[0]))
    yield folder.parent
    yield from (folder.parent / name for name in ("images", "Img"))
