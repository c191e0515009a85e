"""Numbers in the cells of a table, all written with a decimal point or all with a comma."""

import contextlib
import re
from collections.abc import Callable, Sequence

import numpy as np

from hyperspace_jax.errors import UserError

NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_PLAIN = re.compile(r"[0-9.,eE+-]*")


class Decimals:
    """Reads a table's columns, or pieces of them. Call `check` after the last."""

    def __init__(self, remedy: str = "Correct it, or remove the line or the column.") -> None:
        self._remedy = remedy
        self._first_use: dict[str, str] = {}
        self._comma_is_decimal = False

    def read(self, cells: Sequence[str] | np.ndarray, where: Callable[[int], str]) -> np.ndarray:
        """`where` describes the cell at a position."""
        if isinstance(cells, np.ndarray):
            if np.isnan(cells).any():
                raise UserError(f"{where(int(np.isnan(cells).argmax()))} is blank. {self._remedy}")
            return cells
        joined = "".join(cells)
        for mark in ",.":
            if mark in joined and mark not in self._first_use:
                at = next(at for at, cell in enumerate(cells) if mark in cell)
                self._first_use[mark] = f'{where(at)} holds "{cells[at]}"'
        if "," in joined and not self._comma_is_decimal:
            plain = (cell.replace("−", "-") for cell in cells if "," in cell)
            self._comma_is_decimal = not all(map(_MAYBE_THOUSANDS.fullmatch, plain))
        if _PLAIN.fullmatch(joined):  # Ten times as fast as checking each cell.
            with contextlib.suppress(ValueError):
                return np.array([float(cell.replace(",", ".")) for cell in cells])
        return np.array([self._number(cell, where, at) for at, cell in enumerate(cells)])

    def check(self) -> None:
        if "," in self._first_use and ("." in self._first_use or not self._comma_is_decimal):
            raise UserError(
                f"{self._first_use[',']}, where the comma may mark decimals or thousands. Save the "
                "numbers with decimal points and no thousands separator."
            )

    def _number(self, cell: str, where: Callable[[int], str], at: int) -> float:
        if not NUMBER.fullmatch(plain := cell.replace("−", "-")):
            found = f'holds "{cell[:60]}", which is not a number' if cell else "is blank"
            raise UserError(f"{where(at)} {found}. {self._remedy}")
        return float(plain.replace(",", "."))
