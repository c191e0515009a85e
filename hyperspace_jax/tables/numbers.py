"""Numbers in the cells of a table, with a decimal point or comma and any thousands separators."""

import contextlib
import re
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from hyperspace_jax.errors import UserError
from hyperspace_jax.labels import MISSING

NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
_DIGIT = "[0-9\u0660-\u0669\u06f0-\u06f9\u0966-\u096f\uff10-\uff19]"
# For each decimal mark, the thousands separators that go with it, and the form of a number.
_GROUPS = {".": "[, '’\u00a0\u202f]", ",": "[. '’\u00a0\u202f]"}
_FORMS = {
    mark: rf"^[+−-]?(({_DIGIT}+|[1-9]\d?\d?{lakhs}({_GROUPS[mark]}\d\d\d)+)([{mark}]{_DIGIT}*)?"
    rf"|[{mark}]{_DIGIT}+)([eE][+−-]?\d+)?$"
    for mark, lakhs in ((".", r"(,\d\d)*"), (",", ""))
}
Where = Callable[[int], str]  # Describes a column's cell in a row.


def read(columns: Sequence[tuple[Any, Where]], remedy: str) -> list[np.ndarray]:
    """An empty cell gives NaN. Where a column leaves doubt, as 1,234 does, the others decide."""
    with contextlib.suppress(pa.ArrowInvalid):
        plain = [
            cells if isinstance(cells, np.ndarray) else pc.cast(cells, pa.float64()).to_numpy()
            for cells, _ in columns
        ]
        if not any(np.isinf(values).any() for values in plain):
            return plain
    readings = [_readings(cells, where, remedy) for cells, where in columns]
    marks = {mark for found in readings if len(found) == 1 for mark in found if mark}
    return [
        _settled(found, marks, *column) if len(found) > 1 else found.popitem()[1]
        for found, column in zip(readings, columns, strict=True)
    ]


def _readings(cells: Any, where: Where, remedy: str) -> dict[str, np.ndarray]:
    """The column's values under each decimal mark that fits it, or under "" if it has none."""
    if isinstance(cells, np.ndarray):
        return {"": cells}
    cells = pc.if_else(pc.is_in(pc.ascii_lower(cells), pa.array(MISSING)), None, cells)
    if _fits(cells, "(?i)^(true|false)$").all():
        return {"": pc.cast(pc.cast(cells, pa.bool_()), pa.float64()).to_numpy()}
    fits = {mark: _fits(cells, form) for mark, form in _FORMS.items()}
    if not (is_number := fits["."] | fits[","]).all():
        cell = cells[row := int(is_number.argmin())].as_py()
        raise UserError(f'{where(row)} holds "{cell[:60]}", which is not a number. {remedy}')
    if _fits(cells, "^[^.,]*$").all():
        return {"": _values(cells, ".")}
    if not (found := {mark: _values(cells, mark) for mark in fits if fits[mark].all()}):
        raise _in_doubt(where(row := int(fits["."].argmin())), cells[row].as_py())
    return found


def _settled(found: dict[str, np.ndarray], marks: set[str], cells: Any, where: Where) -> np.ndarray:
    """`marks` are those that other columns use for decimals."""
    row = int(np.argmax(np.abs(found["."] - found[","]) > 0))
    cell, mark = cells[row].as_py(), min(marks, default=".")
    if len(marks) > 1 or not (marks or "." in cell):
        raise _in_doubt(where(row), cell)
    if mark not in cell:
        warnings.warn(
            f'{where(row)} holds "{cell}". It is read as {found[mark][row]:.0f}, since other '
            f'columns have "{mark}" for decimals.',
            stacklevel=2,
        )
    return found[mark]


def _fits(cells: Any, form: str) -> np.ndarray:
    return pc.match_substring_regex(cells, form).fill_null(True).to_numpy()


def _values(cells: Any, mark: str) -> np.ndarray:
    for old, new in ((_GROUPS[mark], ""), (",", "."), ("−", "-")):
        cells = pc.replace_substring_regex(cells, old, new)
    return cells.to_numpy().astype(float)


def _in_doubt(place: str, cell: str) -> UserError:
    return UserError(
        f'{place} holds "{cell}", where the mark may be for decimals or thousands. Save the '
        "numbers with decimal points and no thousands separator."
    )
