"""A table of features with an optional `label` column, as training arrays."""

import re
import warnings

import numpy as np

from hyperspace_jax.errors import UserError
from hyperspace_jax.io import files, tables

_LABEL = "label"
_LABEL_LIKE = ("labels", "class", "target", "category")
_ID_NAME = re.compile(r"|id|index|unnamed: \d+|.*[ _]id")
_PLAIN_INTEGER = re.compile(r"0|-?[1-9]\d{0,17}")


def read(path: files.PathLike, *, needs_labels: bool) -> dict[str, np.ndarray]:
    """Every column but the label and row ids is a feature."""
    is_labelled = needs_labels or tables.has_columns(path, [_LABEL])
    table = tables.read_table(path, required=[_LABEL] if is_labelled else [])
    features, ids = [], {}
    for position, name in enumerate(table.columns):
        cells = [row[position] for row in table.rows]
        if name == _LABEL:
            continue
        if _is_id(name, cells):
            ids[name] = cells
            if name != "id":
                warnings.warn(
                    f'{path}: column {position + 1} ("{name}") is taken for row ids, and is not '
                    "used as a feature.",
                    stacklevel=2,
                )
        elif not name:
            raise UserError(f"{path}: column {position + 1} has no name. Name or remove it.")
        elif name in _LABEL_LIKE and not is_labelled:
            raise UserError(
                f'{path}: column "{name}" looks like labels. Name it "label", or remove it.'
            )
        else:
            features.append(position)
    if not features:
        raise UserError(f"{path} has no feature columns. Add columns of numbers.")
    arrays = {"x_train": table.numbers(features)}
    if is_labelled:
        labels = table.text(_LABEL)
        integers = all(_PLAIN_INTEGER.fullmatch(label) for label in labels)
        arrays["y_train"] = np.array(labels, dtype=np.int64 if integers else str)
    # Of several, the one called "id" counts, then one with a name, then a data frame's index.
    if usable := [name for name, cells in ids.items() if all(cells)]:
        arrays["id_train"] = np.array(ids[min(usable, key=lambda name: (name != "id", not name))])
    return arrays


def _is_id(name: str, cells: list[str]) -> bool:
    """Ids are named as such, or count the rows. An unnamed column must at least never repeat."""
    if _ID_NAME.fullmatch(name):
        return bool(name) or (
            len(set(cells)) == len(cells) and not re.search("[.,]", "".join(cells))
        )
    counts_rows = cells[0] in ("0", "1") and len(cells) >= 10
    return counts_rows and cells == [str(int(cells[0]) + row) for row in range(len(cells))]
