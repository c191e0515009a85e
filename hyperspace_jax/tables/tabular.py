"""A table of features, with any labels and ids, as training arrays."""

import dataclasses
import functools
import re
import warnings
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from hyperspace_jax import tables
from hyperspace_jax.errors import UserError, listing, suggest
from hyperspace_jax.tables import decimals, frames, text

_LABEL = "label"
_LABEL_LIKE = ("labels", "class", "target", "category")
_SUMMARIES = ("total", "totals", "sum", "mean", "average")
_ID_NAME = re.compile(r"|id|uuid|index|unnamed: \d+|__index_level_\d+__|.*[ _.-]id")
_PLAIN_INTEGER = re.compile(r"0|-?[1-9]\d{0,17}")
_NOT_A_FEATURE = (
    "Correct it, or remove the line or the column. If the column holds labels or names the rows, "
    "give it as --label-column or --id-column."
)


@dataclasses.dataclass(frozen=True)
class Roles:
    """The columns that a user has named as the labels and as the ids."""

    label: str | None = None
    id: str | None = None
    inherited: tuple[str | None, ...] = ()  # Those that a run was given. New data may lack them.
    features: tuple[str, ...] = ()  # Those that were trained on. Other columns are passed over.

    def after(self, earlier: "Roles") -> "Roles":
        inherited = (None if self.label else earlier.label, None if self.id else earlier.id)
        return Roles(
            self.label or earlier.label, self.id or earlier.id, inherited, earlier.features
        )

    @property
    def named(self) -> dict[str, str]:
        flags = {"--label-column": self.label, "--id-column": self.id}
        return {flag: name for flag, name in flags.items() if name and name not in self.inherited}

    def refuse(self, source: str) -> None:
        for flag in self.named:
            raise UserError(f"{flag} has no effect, since {source} is not a table. Leave it out.")


USUAL = Roles()


def read(
    source: Any, *, labels: Literal["required", "optional", "ignored"], roles: Roles = USUAL
) -> dict[str, np.ndarray]:
    """Reads a file or a data frame. Every column but the label and row ids is a feature."""
    label, own_id = text.as_name(roles.label or _LABEL), roles.id and text.as_name(roles.id)
    if label == own_id:
        raise UserError(f'"{label}" cannot be both the labels and the ids. Name two columns.')
    table = _table(source, label, own_id, roles, needs_labels=labels == "required")
    features, ids = _features_and_ids(table, label, own_id, roles.features)
    for cells in [*ids.values(), *([table.column(label)] if label in table.columns else [])]:
        if cells[-1].casefold() in _SUMMARIES and cells.count(cells[-1]) == 1:
            raise UserError(f"{table.where(-1)} sums up the other rows. Remove it.")
    names = np.array([table.columns[position] for position in features])
    arrays = {"x_train": table.numbers(features, _NOT_A_FEATURE), "feature_names": names}
    if roles.features:
        order = [*map(names.tolist().index, roles.features)]
        arrays = {"x_train": arrays["x_train"][:, order], "feature_names": names[order]}
    else:
        _warn_of_serial_numbers(arrays["x_train"], names, table.path)
    if label in table.columns and labels != "ignored":
        cells = table.text(label, f"remove the {table.unit if labels == 'required' else 'column'}")
        whole = [cell.removesuffix(".0") for cell in cells]  # Data frames write 7 as 7.0.
        integers = all(map(_PLAIN_INTEGER.fullmatch, whole))
        arrays["y_train"] = np.array(whole, np.int64) if integers else np.array(cells)
    if chosen := next((name for name in (own_id, "id") if name in ids), None):
        ids = {chosen: ids[chosen]} | ({} if all(ids[chosen]) else ids)
    # Of several, one with a name counts before a data frame's index.
    if usable := [name for name, cells in ids.items() if all(cells)]:
        arrays["id_train"] = np.array(ids[min(usable, key=lambda name: not name)])
    if doubt := _id_doubt(table, {chosen: ids[chosen]} if chosen else ids):
        arrays["id_doubt"] = np.array(doubt)
    return arrays


def rows_of(rows: Any, trained_on: Roles) -> Any:
    """A data frame's features, in the order of the table that was trained on; or else `rows`."""
    if not frames.is_frame(rows):
        return rows
    return read(rows, labels="ignored", roles=USUAL.after(trained_on))["x_train"]


def _table(
    source: Any, label: str, own_id: str | None, roles: Roles, *, needs_labels: bool
) -> tables.Table:
    others = (label, own_id, _LABEL, *_LABEL_LIKE)
    numeric = functools.partial(_surely_features, others=others, known=roles.features)
    clues = [names for names in (roles.features, [label], [own_id or ""]) if names and all(names)]
    table = tables.read_table(source, required=[], preferred=clues, numeric=numeric)
    for flag, name in roles.named.items():
        if text.as_name(name) not in table.columns:
            advice = suggest(name, filter(None, table.columns))
            raise UserError(f'{flag}: {table.path} has no column "{name}". {advice}')
    if needs_labels and label not in table.columns:
        raise UserError(
            f'{table.path} has no column "{label}", only {listing(table.columns)}. Name the '
            "labels' column so, or give it as --label-column."
        )
    return table


def _surely_features(
    start: tables.Table, others: Sequence[str | None], known: Sequence[str]
) -> list[int]:
    if known:
        return [at for at, name in enumerate(start.columns) if name in known]
    return [
        at
        for at, name in enumerate(start.columns)
        if name not in others
        and not _ID_NAME.fullmatch(name)
        and not _counts_rows(start, at)
        and decimals.NUMBER.fullmatch(start.cells[at][0])
    ]


def _features_and_ids(
    table: tables.Table, label: str, own_id: str | None, known: Sequence[str]
) -> tuple[list[int], dict[str, list[str]]]:
    features, ids, unknown = [], {}, []
    for at, name in enumerate(table.columns):
        place = f'{table.path}: column {at + 1} ("{name}")'
        if name == label:
            continue
        if name in known:
            features.append(at)
        elif name == own_id or _is_id(table, at):
            ids[name] = table.column(at)
            if name not in ("id", own_id):
                warnings.warn(f"{place} is taken for row ids, not for a feature.", stacklevel=3)
        elif known:
            unknown.append(name or f"number {at + 1}")
        elif name == _LABEL:
            warnings.warn(f'{place} is not used, since the labels are "{label}".', stacklevel=3)
        elif not name:
            raise UserError(f"{table.path}: column {at + 1} has no name. Name or remove it.")
        elif name in _LABEL_LIKE and label not in table.columns:
            raise UserError(f"{place} looks like labels. Give it as --label-column, or remove it.")
        else:
            features.append(at)
    if missing := [f'"{name}"' for name in known if name not in table.columns]:
        raise UserError(
            f"{table.path} lacks the training table's columns {listing(missing)}. Add or rename "
            "them."
        )
    if unknown:
        message = f"{table.path}: the training table had no {listing(unknown)}, which is not used."
        warnings.warn(message, stacklevel=3)
    if not features:
        raise UserError(f"{table.path} has no feature columns. Add columns of numbers.")
    return features, ids


def _id_doubt(table: tables.Table, ids: dict[str, list[str]]) -> str:
    """A fault that matters only where another file names these rows."""
    named = {name: cells for name, cells in ids.items() if name}
    if len(set(map(tuple, named.values()))) > 1:
        return (
            f'{table.path}: the columns {listing(named)} could each be the ids. Name one "id", or '
            "give it as --id-column."
        )
    for name, cells in named.items():
        if "" in cells:
            return f'{table.where(cells.index(""))}: column "{name}" is blank. Give the row an id.'
    return ""


def _is_id(table: tables.Table, at: int) -> bool:
    """Ids are named as such, or count the rows. An unnamed column must at least never repeat."""
    if name := table.columns[at]:
        return bool(_ID_NAME.fullmatch(name)) or _counts_rows(table, at)
    cells = table.column(at)
    return len(set(cells)) == len(cells) and not re.search("[.,]", "".join(cells))


def _counts_rows(table: tables.Table, at: int) -> bool:
    if len(table.lines) < 10 or table.cells[at][0] not in ("0", "1", 0, 1):
        return False
    numbered = enumerate(table.cells[at], start=int(table.cells[at][0]))
    return all(cell in (number, str(number)) for number, cell in numbered)


def _warn_of_serial_numbers(rows: np.ndarray, names: np.ndarray, source: str) -> None:
    if len(rows) < 20:
        return
    for at in np.flatnonzero((rows[:20] % 1 == 0).all(axis=0)):
        column = rows[:, at]
        if len({*column[:20]}) == 20 and len(np.unique(column[column % 1 == 0])) == len(rows):
            warnings.warn(
                f'{source}: column "{names[at]}" is used as a feature, but holds whole numbers '
                "that never repeat. If they name the rows, give it as --id-column.",
                stacklevel=3,
            )
