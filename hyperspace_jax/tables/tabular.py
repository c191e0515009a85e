"""A table of features, texts or images, with any labels and ids, as training arrays."""

import dataclasses
import re
import warnings
from typing import Any, Literal

import numpy as np

from hyperspace_jax import labels as class_labels
from hyperspace_jax import tables
from hyperspace_jax.errors import UserError, listing, suggest
from hyperspace_jax.io.formatting import FORMULA_STARTS
from hyperspace_jax.tables import columns, frames, inputs, splits, text
from hyperspace_jax.tables.column_spec import DEFAULT_COLUMNS, ColumnSpec

_SUMMARIES = ("total", "totals", "sum", "mean", "average")
_RELEASED_INTEGER = re.compile(r"(0|-?[1-9]\d{0,17})(\.0)?")
_ESCAPED = tuple(f"'{start}" for start in FORMULA_STARTS)
_NOT_A_FEATURE = (
    "Correct it, or leave the column out with --ignore-columns. If it holds labels, ids or the "
    "texts to embed, give it as --label-column, --id-column or --input-column."
)
Labels = Literal["required", "optional", "ignored"]


@dataclasses.dataclass(frozen=True)
class InputColumn:
    """Stands in `x_train` for a column of texts or images."""

    table: tables.Table
    position: int


@tables.collector_paused()
def read(
    source: Any,
    *,
    labels: Labels,
    column_spec: ColumnSpec = DEFAULT_COLUMNS,
) -> dict[str, Any]:
    """Reads a file or a data frame. Every column that has no other role is a feature.

    A table of texts or images has no features, and gives an `InputColumn`.

    Beside the usual arrays, it gives `row_train`, each example's row in the table, and
    `carried_train`, the columns that outputs repeat. `x_train` has NaN only if `is_to_be_filled`.
    `split_train` names each row's split, if the table has a column of those.
    """
    label = text.as_name(column_spec.label or columns.LABEL)
    if label == (own_id := column_spec.id and text.as_name(column_spec.id)):
        raise UserError(f'"{label}" cannot be both the labels and the ids. Name two columns.')
    table = _table(source, label, own_id, column_spec)
    if (of_inputs := inputs.find(table, column_spec)) is not None:
        table = inputs.with_usual_splits(table)
        label = inputs.label_of(table, of_inputs, column_spec)
    if labels == "required" and label not in table.columns:
        raise UserError(
            f'{table.path} has no column "{label}", only {listing(table.columns)}. Name the '
            "labels' column so, or give it as --label-column."
        )
    sort = columns.sort if of_inputs is None else columns.beside_inputs
    features, ids, ignored = sort(table, label, own_id, column_spec)
    of_labels = [at for at, name in enumerate(table.columns) if name == label and at not in ignored]
    for cells in map(table.column, [*ids, *of_labels]):
        if cells[-1].casefold() in _SUMMARIES and cells.count(cells[-1]) == 1:
            raise UserError(f"{table.where(-1)} sums up the other rows. Remove it.")
    if labels == "required" and not of_labels:
        raise UserError(f'--ignore-columns: "{label}" is in use. Take it off that list.')
    of_labels = [] if labels == "ignored" else of_labels

    needs_labels = labels == "required"
    if of_inputs is None:
        table, arrays = _features(table, features, of_labels, column_spec, needs_labels)
    else:
        table, arrays = _inputs(table, of_inputs, of_labels, column_spec, needs_labels)
    for at in (at for at in ignored if columns.has_role(table.columns[at], column_spec)):
        if table.columns[at] == columns.TRAINED_ON:
            arrays["trained_train"] = table.numbers([at])[:, 0] != 0
        elif labels != "ignored":
            arrays["split_train"] = _splits(table, at)
    for at in of_labels:  # OOD examples need no label, so they borrow another row's.
        is_ood = np.char.startswith(arrays.get("split_train", np.array([""])), "ood_")
        lent = np.where(is_ood, is_ood.argmin(), np.arange(len(table.lines)))
        alone = dataclasses.replace(table, headers=(label,), cells=[table.cells[at]])
        arrays["y_train"] = _labels(alone.take(lent) if is_ood.any() else alone, 0, column_spec)
        if label in table.class_names and not column_spec.is_legacy:
            arrays["class_names"] = np.array(table.class_names[label])
    chosen, arrays["id_doubt"] = columns.choose_id(table, ids, own_id)
    if chosen is not None:
        cells = table.column(chosen)
        arrays["id_train"] = np.array(
            cells if column_spec.as_released or table.is_typed else _unescaped(cells)
        )
    arrays["carried_train"] = {
        table.headers[at]: np.array(table.column(at), object) for at in ignored
    }
    return arrays


def rows_of(rows: Any, trained_on: ColumnSpec) -> Any:
    """A data frame's features, in the order of the table that was trained on; or else `rows`."""
    if not frames.is_frame(rows):
        return rows
    column_spec = DEFAULT_COLUMNS.after(trained_on).keeping_rows()
    return read(rows, labels="ignored", column_spec=column_spec)["x_train"]


def _features(
    table: tables.Table,
    features: list[int],
    of_labels: list[int],
    column_spec: ColumnSpec,
    needs_labels: bool,
) -> tuple[tables.Table, dict[str, Any]]:
    x, names = table.numbers(features, _NOT_A_FEATURE), np.array(table.columns)[features]
    is_empty = np.isnan(x) & (column_spec.empty_cells != "fill")
    rows = _rows_to_keep(table, is_empty, features, of_labels, column_spec, needs_labels)
    if len(rows) < len(x):
        table, x = table.take(rows), x[rows]
    arrays: dict[str, Any] = {"x_train": x, "feature_names": names, "row_train": rows}
    if column_spec.empty_cells == "fill" and column_spec.means:
        arrays["x_train"] = np.where(np.isnan(x), column_spec.means, x)
    elif column_spec.empty_cells == "fill":
        arrays["is_to_be_filled"] = True
    if not (column_spec.features or column_spec.is_legacy):
        columns.refuse_serial_numbers(table, x, features)
    return table, arrays


def _inputs(
    table: tables.Table, at: int, of_labels: list[int], column_spec: ColumnSpec, needs_labels: bool
) -> tuple[tables.Table, dict[str, Any]]:
    if column_spec.empty_cells == "fill":
        raise UserError(f"{table.path} has no numbers to fill in. Pass --empty-cells drop instead.")
    if frames.are_images(cells := table.cells[at]):
        is_empty = cells.is_null().to_numpy()
    else:
        is_empty = np.array([not cell for cell in table.column(at)])
    if is_empty.any() and column_spec.empty_cells != "drop":
        raise UserError(
            f"{table.cell(at, int(is_empty.argmax()))} is empty ({is_empty.sum():,} of "
            f"{len(is_empty):,} rows are). Fill it in, or pass --empty-cells drop."
        )
    rows = _rows_to_keep(table, is_empty[:, None], [at], of_labels, column_spec, needs_labels)
    table = table.take(rows) if len(rows) < len(is_empty) else table
    return table, {"x_train": InputColumn(table, at), "row_train": rows}


def _table(source: Any, label: str, own_id: str | None, column_spec: ColumnSpec) -> tables.Table:
    clues = column_spec.features, [label], [own_id or ""], [*map(text.as_name, column_spec.ignored)]
    preferred = [names for names in clues if names and all(names)]
    own = [text.as_name(column_spec.input)] if column_spec.input else []
    usual = [] if column_spec.features else [*inputs.OF_TEXTS, *inputs.OF_IMAGES]
    prose = own + [name for name in usual if name not in clues[-1]]
    table = tables.read_table(source, required=[], preferred=preferred, prose=prose)
    present = set(table.columns)
    for flag, name in column_spec.named:
        if text.as_name(name) not in present:
            advice = suggest(name, filter(None, table.columns))
            raise UserError(f'{flag}: {table.path} has no column "{name}". {advice}')
    return table


def _rows_to_keep(
    table: tables.Table,
    is_empty: np.ndarray,
    features: list[int],
    of_labels: list[int],
    column_spec: ColumnSpec,
    needs_labels: bool,
) -> np.ndarray:
    """Refuses the empty cells that are neither to be dropped nor to be filled."""
    is_ood = np.zeros(count := len(is_empty), bool)
    if columns.SPLIT in table.columns and columns.has_role(columns.SPLIT, column_spec):
        cells = table.column(table.columns.index(columns.SPLIT))
        is_ood = np.isin(cells, [*filter(splits.is_ood, set(cells))])
    unlabelled = [_lacks_label(table, at, column_spec) & ~is_ood for at in of_labels]
    is_empty = np.column_stack([is_empty, *unlabelled])
    lacking = is_empty.any(axis=1)
    if not lacking.any():
        return np.arange(count)
    row, positions = int(lacking.argmax()), [*features, *of_labels]
    cell = table.cell(at := positions[is_empty[row].argmax()], row)
    held = table.column(at)[row]
    cell += f' holds "{held}", which marks a missing value' if held else " is blank"
    counts = f"Empty cells: {is_empty.sum():,}, in {lacking.sum():,} of {count:,} rows."
    if column_spec.empty_cells == "drop" and not lacking.all():
        warnings.warn(f"{cell}. {counts} Those rows are left out.", stacklevel=4)
        return np.flatnonzero(~lacking)
    if whole := [table.columns[at] for at in np.array(positions)[is_empty.all(axis=0)]]:
        remedy = f'Column "{whole[0]}" has no values, so leave it out with --ignore-columns.'
    elif any(map(np.any, unlabelled)):
        remedy = "A label cannot be guessed, so leave those rows out with --empty-cells drop."
        if not needs_labels:
            remedy += f" To use no labels, pass --ignore-columns {table.columns[of_labels[0]]}."
    elif lacking.all():
        remedy = "Pass --empty-cells fill to give each cell the training rows' mean."
    else:
        remedy = (
            "Pass --empty-cells drop to leave those rows out, or --empty-cells fill to give each "
            "cell the training rows' mean."
        )
    raise UserError(f"{cell}. {counts} {remedy}")


def _lacks_label(table: tables.Table, at: int, column_spec: ColumnSpec) -> np.ndarray:
    cells = table.column(at)
    is_told = (
        column_spec.as_released or table.is_typed
    )  # A data frame has a missing value of its own.
    missing = {""} if is_told else _marks_of_missing(set(cells))
    missing |= {"-1"} if table.columns[at] in table.class_names else set()
    return np.array([cell in missing for cell in cells])


def _marks_of_missing(cells: set[str]) -> set[str]:
    """Among text, NA may be a class. Among numbers or truth values, it is none."""
    marks = {cell for cell in cells if cell.lower() in class_labels.MISSING} - {"None", "none"}
    others = cells - marks
    are_values = (
        cell.lower() in ("true", "false") or class_labels.whole_number(cell) is not None
        for cell in others
    )
    return marks if marks and len(others) > 1 and all(are_values) else {""}


def _splits(table: tables.Table, at: int) -> np.ndarray:
    cells = table.column(at)
    named = {cell: splits.named(cell) for cell in dict.fromkeys(cells)}
    for cell in (cell for cell, split in named.items() if split is None):
        raise UserError(
            f'{table.cell(at, cells.index(cell))} holds "{cell}". Write train, val, test, query, '
            "gallery or ood_NAME there. If the column means something else, rename it."
        )
    return np.array([named[cell] for cell in cells])


def _labels(table: tables.Table, at: int, column_spec: ColumnSpec) -> np.ndarray:
    cells, given = table.column(at), table.cells[at]
    if column_spec.as_released:
        are_whole = all(map(_RELEASED_INTEGER.fullmatch, cells))
        return class_labels.from_text(cells) if are_whole else np.array(cells)
    if isinstance(given, np.ndarray) and given.dtype.kind in "iub":
        return given
    if table.is_typed and not isinstance(given, np.ndarray):
        return np.array(cells)
    return class_labels.from_text(_unescaped(cells))


def _unescaped(cells: list[str]) -> list[str]:
    """Removes the apostrophe that we write before text that looks like a formula."""
    return [cell[1:] if cell.startswith(_ESCAPED) else cell for cell in cells]
