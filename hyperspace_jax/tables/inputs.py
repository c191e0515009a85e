"""Finds the column of a table that holds texts or images, in place of features."""

import dataclasses
import re

import numpy as np
import pyarrow as pa

from hyperspace_jax.errors import UserError, listing
from hyperspace_jax.labels import MISSING
from hyperspace_jax.tables import columns, frames, text
from hyperspace_jax.tables.column_spec import ColumnSpec
from hyperspace_jax.tables.numbers import NUMBER
from hyperspace_jax.tables.table import Table

TEXT = "text"
OF_TEXTS = (TEXT, "sentence")
OF_IMAGES = (
    "path",
    "file_name",
    "image",
    "image_name",
    "image_path",
    "filename",
    "filepath",
    "img",
)
OF_LABELS = (columns.LABEL, "class_id", "item_id")  # As lists of products name them.
_OF_SPLITS = ("evaluation_status",)
# Formats that cannot be decoded are listed too, so that they are named and not passed over.
_IMAGE = re.compile(
    r".*\.(jpe?g|jpe|jfif|png|bmp|gif|tiff?|webp|p[bgpn]m|hei[cf]|avif|jxl|jp2|svg|eps|psd|dng|cr2"
    r"|nef|dcm)",
    re.IGNORECASE | re.DOTALL,
)
_SAMPLE = slice(100)


def is_image(name: str) -> bool:
    return bool(_IMAGE.fullmatch(name))


def find(table: Table, column_spec: ColumnSpec) -> int | None:
    """The position of the inputs, or None for a table of features."""
    if column_spec.features:
        return None
    if (asked := text.as_name(column_spec.input or "")) and asked in table.columns:
        return table.columns.index(asked)
    if columns.holds_embeddings(table):
        return None
    told = column_spec.label or columns.LABEL, column_spec.id, *column_spec.ignored
    used = {*map(text.as_name, filter(None, told)), *table.class_names}
    free = [
        at
        for at, name in enumerate(table.columns)
        if name not in used and not columns.has_role(name, column_spec)
    ]
    others = [at for at in free if not columns.is_id(table, at, column_spec)]
    numeric = [at for at in others if _is_numeric(table, at)]
    images = [at for at in others or free if holds_images(table, at)]
    if found := [at for at in images if table.columns[at] in OF_IMAGES] or images:
        # Lists of images often have categories, sizes and boxes, which are whole numbers.
        is_named = table.columns[found[0]] in OF_IMAGES
        numeric = [at for at in numeric if not (is_named and _is_whole(table, at))]
    else:
        texts = [at for at in others if at not in numeric]
        found = [at for at in texts if table.columns[at] in OF_TEXTS]
        found = found or [at for at in texts if not numeric and _is_prose(table, at)]
    if len(found) > 1:
        raise UserError(
            f"{table.path}: the columns {listing(table.columns[at] for at in found)} could each "
            "hold the inputs. Choose one with --input-column."
        )
    if found and numeric:
        raise UserError(
            f'{table.path} has the column "{table.columns[found[0]]}", and also numbers in '
            f"{listing((table.columns[at] for at in numeric), 3)}. To use that column as the "
            "inputs, give it as --input-column. To use the numbers, give it as --ignore-columns."
        )
    return found[0] if found else None


def holds_images(table: Table, at: int) -> bool:
    """Whether the column has the images themselves, or their paths."""
    if frames.are_images(table.cells[at]):
        return True
    cells = [*filter(None, table.column(at, _SAMPLE))]
    return 2 * sum(map(is_image, cells)) > len(cells)


def label_of(table: Table, at: int, column_spec: ColumnSpec) -> str:
    """The name of the labels' column, in a table whose inputs are at `at`."""
    if column_spec.label:
        return text.as_name(column_spec.label)
    if columns.LABEL in table.columns:
        return columns.LABEL
    ignored = {*map(text.as_name, column_spec.ignored), text.as_name(column_spec.id or "")}
    for name in OF_LABELS if holds_images(table, at) else ():
        if name in table.columns and name not in ignored and _count(table, name) < len(table.lines):
            return name
    # Of fine and coarse classes, the fine ones tell the others.
    typed = [name for name in table.class_names if name not in ignored]
    finest = [name for name in typed if _count(table, name) == _count(table, *typed)]
    return finest[0] if len(finest) == 1 else columns.LABEL


def with_usual_splits(table: Table) -> Table:
    """Says in the column `split` what In-Shop and open-metric-learning say in others."""
    if columns.SPLIT not in table.columns:
        headers = (columns.SPLIT if text.as_name(h) in _OF_SPLITS else h for h in table.headers)
        return dataclasses.replace(table, headers=tuple(headers))
    if not {"is_query", "is_gallery"} <= set(table.columns):
        return table
    is_query, is_gallery = (
        table.numbers([table.columns.index(name) for name in ("is_query", "is_gallery")]) == 1
    ).T
    if (is_query == is_gallery).all():  # Each searches the others.
        return table
    if (both := is_query & is_gallery).any():
        raise UserError(
            f"{table.where(int(both.argmax()))} is both a query and in the gallery, and other "
            "rows are only one. Write query or gallery in the column split, and remove those two."
        )
    cells = np.select([is_query, is_gallery], ["query", "gallery"], table.column(columns.SPLIT))
    replaced = dict(zip(table.columns, table.cells, strict=True)) | {columns.SPLIT: pa.array(cells)}
    return dataclasses.replace(table, cells=[*replaced.values()])


def _count(table: Table, *names: str) -> int:
    return len(set(zip(*map(table.column, names), strict=True)))


def _is_numeric(table: Table, at: int) -> bool:
    cells = [cell for cell in table.column(at, _SAMPLE) if cell.lower() not in MISSING]
    return 2 * sum(bool(NUMBER.fullmatch(cell)) for cell in cells) > len(cells)


def _is_whole(table: Table, at: int) -> bool:
    return not any(re.search(r"[.,]\d*[1-9]", cell) for cell in table.column(at, _SAMPLE))


def _is_prose(table: Table, at: int) -> bool:
    cells = table.column(at, _SAMPLE)
    return 2 * sum(bool(re.search(r"[^\W\d]{2}\W? \w", cell)) for cell in cells) > len(cells)
