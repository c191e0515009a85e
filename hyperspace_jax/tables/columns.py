"""Which of a table's columns are features, and which name its rows."""

import re
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hyperspace_jax.errors import UserError, listing
from hyperspace_jax.tables import text
from hyperspace_jax.tables.column_spec import ColumnSpec
from hyperspace_jax.tables.table import Table

LABEL, ID, SPLIT, TRAINED_ON = "label", "id", "split", "trained_on"
_MIN_ROWS = 10  # In fewer, a feature may look like ids by chance.
_LABEL_LIKE = ("labels", "class", "target", "category")
_ID_NAME = re.compile(r"|id|uuid|index|unnamed: \d+|__index_level_\d+__|.*[ _.-]id")
_LATER_INDEX = re.compile(r"unnamed: \d+(\.\d+)+")  # pandas adds one each time that it saves.


class Columns(NamedTuple):
    """Positions in the table."""

    features: list[int]  # In the training table's order, if there was one.
    ids: list[int]
    ignored: list[int]  # Outputs repeat these.


def sort(table: Table, label: str, own_id: str | None, column_spec: ColumnSpec) -> Columns:
    found, unknown, known = Columns([], [], []), [], set(column_spec.features)
    ignored = set(map(text.as_name, column_spec.ignored))
    asked = {text.as_name(name) for flag, name in column_spec.named if flag != "--ignore-columns"}
    if clash := ignored & (asked | known):
        raise UserError(f'--ignore-columns: "{clash.pop()}" is in use. Take it off that list.')
    for at, name in enumerate(table.columns):
        place = f'{table.path}: column {at + 1} ("{name}")'
        if name in ignored or has_role(name, column_spec):
            found.ignored.append(at)
        elif name == label:
            continue
        elif name in known:
            found.features.append(at)
        elif name == own_id or is_id(table, at, column_spec):
            found.ids.append(at)
            if name not in (ID, own_id):
                warnings.warn(f"{place} is taken for row ids, not for a feature.", stacklevel=4)
        elif name == "text" and holds_embeddings(table):
            found.ignored.append(at)
        elif known:
            unknown.append(name or f"number {at + 1}")
        elif name == LABEL:
            warnings.warn(f'{place} is not used, since the labels are "{label}".', stacklevel=4)
        elif not name:
            raise UserError(f"{table.path}: column {at + 1} has no name. Name or remove it.")
        elif name in _LABEL_LIKE and label not in table.columns:
            raise UserError(
                f"{place} looks like labels. Give it as --label-column or --ignore-columns."
            )
        else:
            found.features.append(at)
    if ID in table.columns and not (known or column_spec.as_released):  # A copy is no feature.
        ids = table.column(ID)
        for at in [at for at in found.features if _starts(table, at) == ids[:2]]:
            if len(ids) >= _MIN_ROWS and table.column(at) == ids:
                found.features.remove(at)
                found.ignored.append(at)
    position = {table.columns[at]: at for at in found.features}
    if missing := [f'"{name}"' for name in column_spec.features if name not in position]:
        raise UserError(
            f"{table.path} lacks the training table's columns {listing(missing)}. Add or rename "
            "them."
        )
    if unknown:
        message = f"{table.path}: the training table had no {listing(unknown)}, which is not used."
        warnings.warn(message, stacklevel=4)
    if not found.features:
        raise UserError(f"{table.path} has no feature columns. Add columns of numbers.")
    return found._replace(features=[position[name] for name in column_spec.features or position])


def beside_inputs(table: Table, label: str, own_id: str | None, column_spec: ColumnSpec) -> Columns:
    """Beside texts or images, no column is a feature, and outputs repeat all but ids and labels."""
    ignored = set(map(text.as_name, column_spec.ignored))
    ids = [at for at, name in enumerate(table.columns) if name == (own_id or ID)]
    others = [at for at, name in enumerate(table.columns) if name != label or name in ignored]
    return Columns([], ids, [at for at in others if at not in ids and table.columns[at]])


def holds_embeddings(table: Table) -> bool:
    """Whether it is laid out as `hyperspace embed` writes tables."""
    return "embedding[0]" in table.columns


def choose_id(table: Table, ids: Sequence[int], own_id: str | None) -> tuple[int | None, str]:
    """The column of ids, and any fault in it that matters where another file names these rows."""
    cells = {at: table.column(at) for at in ids}
    named = {table.columns[at]: at for at in ids if table.columns[at]}
    if (chosen := named.get(own_id or "", named.get(ID))) is not None:
        named = {table.columns[chosen]: chosen}
    else:  # Of several, one with a name counts before a data frame's index.
        whole = (at for at in ids if all(cells[at]))
        chosen = min(whole, key=lambda at: not table.columns[at], default=None)
    if len({tuple(cells[at]) for at in named.values()}) > 1:
        return chosen, (
            f'{table.path}: the columns {listing(named)} could each be the ids. Name one "id", or '
            "give it as --id-column."
        )
    for at in named.values():
        if "" in cells[at]:
            return chosen, f"{table.cell(at, cells[at].index(''))} is blank. Give the row an id."
    return chosen, ""


def has_role(name: str, column_spec: ColumnSpec) -> bool:
    """Whether this is the column of splits, or the one that marks a network's training examples."""
    if name not in (SPLIT, TRAINED_ON) or column_spec.is_legacy:
        return False
    told = column_spec.label, column_spec.id, *column_spec.ignored, *column_spec.features
    return name not in (text.as_name(other) for other in told if other)


def refuse_serial_numbers(table: Table, x: np.ndarray, features: Sequence[int]) -> None:
    """Refuses whole numbers that never repeat, and are in order or leave few gaps."""
    for at in np.flatnonzero((x[:20] % 1 == 0).all(axis=0)).tolist() if len(x) >= 20 else ():
        column = x[~np.isnan(x[:, at]), at]
        if len({*column[:20]}) < 20 or len(np.unique(column[column % 1 == 0])) < len(column):
            continue
        is_serial = len({*np.sign(np.diff(column))}) == 1 or np.ptp(column) < 4 * len(column)
        given = table.cells[features[at]]
        is_real = given.dtype.kind == "f" if isinstance(given, np.ndarray) else "." in str(given[0])
        if is_serial and not is_real:
            raise UserError(
                f'{table.path}: column "{table.columns[features[at]]}" looks like serial numbers, '
                "from which a model could learn the order of the rows. Give it as --id-column or "
                "--ignore-columns. If it is a measurement, write it with decimals, as in 12.0."
            )


def is_id(table: Table, at: int, column_spec: ColumnSpec) -> bool:
    """Ids are named as such, or count the rows. An unnamed column must at least never repeat."""
    if name := table.columns[at]:
        is_index = not column_spec.as_released and _LATER_INDEX.fullmatch(name)
        return bool(is_index or _ID_NAME.fullmatch(name)) or _counts_rows(table, at)
    cells = table.column(at)
    return len(set(cells)) == len(cells) and not re.search("[.,]", "".join(cells))


def _counts_rows(table: Table, at: int) -> bool:
    if len(table.lines) < _MIN_ROWS or (starts := _starts(table, at)) not in (
        ["0", "1"],
        ["1", "2"],
    ):
        return False
    return all(cell == str(number) for number, cell in enumerate(table.column(at), int(starts[0])))


def _starts(table: Table, at: int) -> list[str]:
    return table.column(at, rows=slice(2))
