"""Reads users' labelled pairs, from a table or from arrays."""

import dataclasses
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hyperspace_jax import tables
from hyperspace_jax.data.pairs import Pairs
from hyperspace_jax.errors import UserError, listing
from hyperspace_jax.io import files
from hyperspace_jax.labels import whole_number
from hyperspace_jax.tables import text

COLUMNS = ("first", "second", "linked")
_VERDICTS = {
    **dict.fromkeys(("1", "true", "yes", "y", "same", "mustlink", "linked"), True),
    **dict.fromkeys(("0", "false", "no", "n", "different", "cannotlink", "unlinked"), False),
    **dict.fromkeys(("", "unsure", "notsure", "unknown", "?", "na", "n/a", "nan", "<na>"), None),
}
_WHOLE = re.compile(
    r"(\d{1,18})([.,]0{1,2})?"
)  # Data frames write 7 as 7.0. "7.000" may be thousands.


@dataclasses.dataclass(frozen=True)
class GivenPairs:
    """Pairs as they were given, before they are matched to the data's examples."""

    source: str
    cells: Sequence[Sequence[str]]  # The text of first, second and linked.
    places: Sequence[str]  # Such as "line 18".

    def where(self, at: int) -> str:
        return f"{self.source}, {self.places[at]}"


def read(path: files.PathLike) -> GivenPairs:
    table = tables.read_table(files.any_path(path), required=COLUMNS)
    cells = list(zip(*map(table.column, COLUMNS), strict=True))
    return GivenPairs(str(path), cells, [f"{table.unit} {line}" for line in table.lines])


def from_table(values: Any) -> GivenPairs:
    """Reads pairs from `[pairs, 3]` values, or from a data frame with the three columns."""
    named = {str(name).strip().casefold(): name for name in getattr(values, "columns", ())}
    if set(COLUMNS) <= set(named):
        # Column by column, since one blank verdict would turn all ids into floats.
        values = list(zip(*(values[named[name]] for name in COLUMNS), strict=True))
    elif set(COLUMNS) & set(named):
        raise UserError(f"pairs has the columns {listing(named)}. Name them {listing(COLUMNS)}.")
    cells = _as_text(values, "pairs", 3)
    return GivenPairs("pairs", cells, [f"row {at}" for at in range(len(cells))])


def from_links(must_link: Any, cannot_link: Any) -> GivenPairs:
    cells, places = [], []
    for name, values, word in (("must_link", must_link, "1"), ("cannot_link", cannot_link, "0")):
        for at, pair in enumerate(_as_text(values, name, 2)):
            cells.append([*pair, word])
            places.append(f"{name}[{at}]")
    return GivenPairs("The pairs", cells, places)


def resolve(given: GivenPairs, count: int, ids: np.ndarray | None) -> tuple[Pairs, np.ndarray]:
    """The pairs that have a verdict, and the position of each among those given."""
    find = _Finder(count, ids)
    found = []
    for at, (first, second, word) in enumerate(given.cells):
        if (linked := verdict(word, given.where(at))) is not None:
            ends = [find(cell, given.where(at)) for cell in (first, second)]
            found.append((*ends, linked, at))
    table = np.array(found, np.int64).reshape(-1, 4)
    return Pairs.from_table(table), table[:, 3]


def verdict(word: str, where: str) -> bool | None:
    key = re.sub(r"(?<=[a-z])[ _-](?=[a-z])", "", _plain(word).casefold())
    if key not in _VERDICTS:
        raise UserError(
            f'{where}: "linked" is "{word}". Write 1 or 0, yes or no, or same or different. Leave '
            "it blank if you are unsure."
        )
    return _VERDICTS[key]


class _Finder:
    def __init__(self, count: int, ids: np.ndarray | None) -> None:
        self._count = count
        names = [] if ids is None else [text.as_cell(name) for name in ids.tolist()]
        self._index_of: Mapping[str, int] = {name: at for at, name in enumerate(names)}
        self._uses = Counter(names)

    def __call__(self, cell: str, where: str) -> int:
        if not cell:
            raise UserError(f"{where}: one of the two examples is blank. Fill it in, or remove it.")
        return self._by_id(cell, where) if self._index_of else self._by_number(cell, where)

    def _by_number(self, cell: str, where: str) -> int:
        if not _WHOLE.fullmatch(_plain(cell)) or int(_plain(cell)) >= self._count:
            raise UserError(
                f'{where}: there is no example "{cell}". The data has no ids, so pairs name its '
                f"{self._count} training examples as 0 to {self._count - 1}. If they count from 1, "
                "take 1 from each. Otherwise correct the pair, or give the data it was made from."
            )
        return int(_plain(cell))

    def _by_id(self, cell: str, where: str) -> int:
        name = cell if cell in self._index_of else _plain(cell)
        if name not in self._index_of:
            raise UserError(
                f'{where}: no training example has the id "{cell}". The ids are '
                f"{listing(self._index_of, 3)}. Correct the pair, or give the data that the pairs "
                "were made from."
            )
        if self._uses[name] > 1:
            raise UserError(
                f'{where}: {self._uses[name]} examples of the data have the id "{cell}". Give each '
                "example an id of its own."
            )
        return self._index_of[name]


def _plain(cell: str) -> str:
    """A whole number in its shortest form, and any other text as it is."""
    if (number := whole_number(cell)) is not None:
        return str(number)
    return match[1] if (match := _WHOLE.fullmatch(cell)) else cell


def _as_text(values: Any, name: str, width: int) -> list[list[str]]:
    if values is None:
        return []
    table = np.array(sorted(values) if isinstance(values, set) else values, object)
    if table.size and (table.ndim != 2 or table.shape[1] != width):
        raise UserError(
            f"{name} has shape {table.shape}. Give one row of {listing(COLUMNS[:width])} per pair."
        )
    return [[text.as_cell(cell) for cell in row] for row in table.reshape(-1, width).tolist()]
