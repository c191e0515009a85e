"""The one reader of tables: delimited text, Excel workbooks, Parquet and data frames."""

import contextlib
import csv
import dataclasses
import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hyperspace_jax.errors import UserError, listing
from hyperspace_jax.io import files
from hyperspace_jax.tables import decimals, frames, sheets, text

SUFFIXES = (".csv", ".tsv", ".txt", *sheets.SUFFIXES, *frames.SUFFIXES)
_UNREAD = (".xls", ".xlsb", ".ods", ".numbers")
_DELIMITERS = "\t,;|"
_HEADER_SEARCH_LINES = 50
_BLOCK_CELLS = 2**19

Records = Iterator[tuple[int, list[str]]]
Start = tuple["Table", Records | None]  # A header and the records below it, or else a whole table.


class MissingHeaderError(UserError):
    """The table lacks the columns that were asked for."""


@dataclasses.dataclass(frozen=True)
class Table:
    """Cells stay text until numbers are asked for, so that `NA` and `007` stay what they are."""

    path: str
    columns: tuple[str, ...]  # In lower case; "" where the header cell is empty.
    cells: Sequence[frames.Column]  # By column.
    lines: Sequence[int]  # The line of the file on which each row starts.
    unit: str = "line"

    def where(self, row: int) -> str:
        return f"{self.path}, {self.unit} {self.lines[row]}"

    def take(self, rows: Sequence[int]) -> "Table":
        cells = [[column[row] for row in rows] for column in map(self.column, self.positions)]
        return dataclasses.replace(self, cells=cells, lines=[self.lines[row] for row in rows])

    @property
    def positions(self) -> range:
        return range(len(self.columns))

    def column(self, which: str | int) -> list[str]:
        """The text of a column, by name or position."""
        cells = self.cells[self.columns.index(which) if isinstance(which, str) else which]
        return cells if isinstance(cells, list) else list(map(text.as_cell, cells.tolist()))

    def text(self, column: str, remedy: str = "remove the line") -> list[str]:
        """The cells of a column, none of which may be blank."""
        if "" in (cells := self.column(column)):
            raise UserError(
                f'{self.where(cells.index(""))}: column "{column}" is blank. Fill it in, or '
                f"{remedy}."
            )
        return cells

    def numbers(self, positions: Sequence[int], *remedy: str) -> np.ndarray:
        """`[rows, len(positions)]` numbers."""
        reader = decimals.Decimals(*remedy)
        found = [reader.read(self.cells[at], functools.partial(self.cell, at)) for at in positions]
        reader.check()
        return np.stack(found, axis=1)

    def cell(self, position: int, row: int) -> str:
        name = self.columns[position]
        return f"{self.where(row)}: column " + (f'"{name}"' if name else str(position + 1))


def read_table(
    source: Any,
    *,
    required: Sequence[str],
    preferred: Iterable[Sequence[str]] = (),
    numeric: Callable[[Table], Iterable[int]] = lambda start: (),
) -> Table:
    """Reads a file or a data frame that has the `required` columns, given in lower case.

    The header is the first line that names them all, which also settles the delimiter or the
    sheet. Lines above it, blank lines, repeats of the header and empty columns are passed over.

    Args:
        source: A path, or a data frame.
        required: If it is empty, the header is the first line of two or more names.
        preferred: Sets of columns to look for first, in turn, in place of `required`.
        numeric: Given the start of a long table, names the columns to hold as numbers, which take
            an eighth of the memory of text.
    """
    head, records = _find_header(_opened(source), preferred, required)
    table = head if records is None else _joined(_blocks(head, records), numeric)
    if not table.lines:
        raise UserError(f"{table.path} has a header and no rows. Check that it was saved whole.")
    used = [at for at in table.positions if table.columns[at] or any(table.column(at))]
    columns, cells = tuple(table.columns[at] for at in used), [table.cells[at] for at in used]
    return dataclasses.replace(table, columns=columns, cells=cells)


def read_if_it_has(source: Any, required: Sequence[str]) -> Table | None:
    try:
        return read_table(source, required=required)
    except MissingHeaderError:
        return None


def is_binary(path: files.PathLike) -> bool:
    return Path(path).suffix.lower() in (*sheets.SUFFIXES, *frames.SUFFIXES)


def refuse_other_spreadsheets(path: files.PathLike) -> None:
    if Path(path).suffix.lower() in _UNREAD:
        raise UserError(
            f"{path} is a kind of spreadsheet that is not read. Save it as .xlsx or CSV."
        )


def _opened(source: Any) -> Callable[[Sequence[str]], Start]:
    """Reads the source once, and returns a search for the header that names given columns."""
    if not isinstance(source, str | os.PathLike):
        return functools.partial(_in_frame, _of_frame(source, frames.NAME))
    suffix = Path(source).suffix.lower()
    if suffix in frames.SUFFIXES:
        return functools.partial(_in_frame, _of_frame(frames.read_parquet(source), str(source)))
    if suffix in sheets.SUFFIXES:
        return functools.partial(_in_workbook, source, sheets.read(source))
    refuse_other_spreadsheets(source)
    lines = text.lines(source)
    top = list(itertools.islice(lines, _HEADER_SEARCH_LINES))
    return functools.partial(_in_text, source, top, lines)


def _find_header(
    search: Callable[[Sequence[str]], Start],
    preferred: Iterable[Sequence[str]],
    required: Sequence[str],
) -> Start:
    for columns in preferred:
        with contextlib.suppress(MissingHeaderError):
            return search(columns)
    return search(required)


def _of_frame(frame: Any, source: str) -> Table:
    named = list(frames.columns_of(frame, source))
    names = tuple(name for name, _ in named)
    return Table(source, names, [cells for _, cells in named], range(len(frame)), "row")


def _in_frame(table: Table, required: Sequence[str]) -> Start:
    if not set(required) <= set(table.columns):
        raise MissingHeaderError(
            f"{table.path} has the columns {listing(table.columns)}, but needs "
            f"{listing(required)}. Add or rename them."
        )
    frames.refuse_repeats(table.columns, table.path)
    return table, None


def _in_text(
    path: files.PathLike, top: list[str], lines: Iterator[str], required: Sequence[str]
) -> Start:
    for number, line in enumerate(top, start=1):
        for delimiter in _DELIMITERS:
            where = f"{path}, line {number}"
            if header := _as_header(_split_loosely(line, delimiter), required, where):
                below = itertools.chain(top[number:], lines)
                return Table(str(path), header, [], []), _records(below, delimiter, path, number)
    raise _no_header(path, required, top, ", with commas, semicolons or tabs between the names")


def _in_workbook(
    path: files.PathLike, book: dict[str, list[list[str]]], required: Sequence[str]
) -> Start:
    found = {}
    for name, rows in book.items():
        place = f'{path}, sheet "{name}"'
        for number, cells in enumerate(rows[:_HEADER_SEARCH_LINES], start=1):
            if header := _as_header(cells, required, f"{place}, row {number}"):
                below = enumerate(rows[number:], start=number + 1)
                found[name] = Table(place, header, [], [], "row"), below
                break
    if len(found) > 1:
        raise UserError(
            f"{path}: the sheets {listing(found)} could each be the table. Hide or remove all but "
            "one."
        )
    if not found:
        raise _no_header(path, required, (" ".join(r) for rows in book.values() for r in rows))
    return next(iter(found.values()))


def _as_header(cells: Sequence[str], required: Sequence[str], where: str) -> tuple[str, ...]:
    """The names, or none if this line is not the header."""
    header = tuple(map(text.as_name, cells))
    named = list(filter(None, header))
    # One cell alone is a title that happens to be a column's name.
    if len(header if required else named) < 2 or not set(required) <= set(header):
        return ()
    counts = named == [str(at) for at in range(len(named))]  # A data frame's default.
    numbers = sum(bool(decimals.NUMBER.fullmatch(name)) for name in named)
    if not required and not counts and numbers > len(named) / 2:
        raise UserError(
            f"{where}: numbers come before any header. Add a first line that names the columns."
        )
    frames.refuse_repeats(named, where)
    return header


def _no_header(
    path: files.PathLike, required: Sequence[str], lines: Iterable[str], how: str = ""
) -> UserError:
    first = next((line.strip() for line in lines if line.strip()), "")
    found = f'It starts with "{first[:60]}".' if first else "The file is empty."
    wanted = f"the column{'s' * (len(required) > 1)} {listing(required)}"
    return MissingHeaderError(
        f"{path}: no header line names {wanted if required else 'two or more columns'}. "
        f"{found} Add or correct the header{how}."
    )


def _split_loosely(line: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:  # A wide table read with the wrong delimiter is one oversized cell.
        return []


def _records(lines: Iterable[str], delimiter: str, path: files.PathLike, skipped: int) -> Records:
    start = skipped + 1
    unclosed = "a quote opens and does not close on this line. Keep each cell on one line."
    try:
        for cells in csv.reader(lines, delimiter=delimiter, skipinitialspace=True):
            # No name or number spans lines; such a cell has swallowed the rows below it.
            if "\n" in (joined := "".join(cells)):
                raise UserError(f"{path}, line {start}: {unclosed}")
            yield start, list(map(str.strip if joined.isascii() else text.trimmed, cells))
            start += 1
    except csv.Error as error:
        raise UserError(f"{path}, line {start}: {unclosed}") from error


def _blocks(head: Table, records: Records) -> Iterator[Table]:
    """The rows, some thousands at a time. The last block may have none."""
    header, width = head.columns, len(head.columns)
    rows: list[list[str]] = []
    lines: list[int] = []
    for line, cells in records:
        is_repeat = cells[:1] and cells[0].casefold() == header[0]
        if not any(cells) or (is_repeat and tuple(map(text.as_name, cells)) == header):
            continue
        if any(cells[width:]):
            raise UserError(
                f"{head.path}, {head.unit} {line}: {len(cells)} cells, but the header has {width}. "
                "Put quotes around any cell that contains the delimiter."
            )
        rows.append(cells[:width] + [""] * (width - len(cells)))
        lines.append(line)
        if len(rows) * width >= _BLOCK_CELLS:
            yield _block(head, rows, lines)
            rows, lines = [], []
    yield _block(head, rows, lines)


def _block(head: Table, rows: list[list[str]], lines: list[int]) -> Table:
    cells = list(map(list, zip(*rows, strict=True))) or [[] for _ in head.columns]
    return dataclasses.replace(head, cells=cells, lines=lines)


def _joined(blocks: Iterator[Table], numeric: Callable[[Table], Iterable[int]]) -> Table:
    first, second = next(blocks), next(blocks, None)
    if second is None:
        return first
    chosen, reader = set(numeric(first)), decimals.Decimals()
    parts: list[Any] = [[] for _ in first.columns]
    lines: list[int] = []
    for block in itertools.chain([first, second], blocks):
        lines += block.lines
        for at, cells in enumerate(block.cells):
            where = functools.partial(block.cell, at)
            parts[at] += [reader.read(cells, where)] if at in chosen else cells
    reader.check()
    for at in chosen:
        parts[at] = np.concatenate(parts[at])
    return dataclasses.replace(first, cells=parts, lines=lines)
