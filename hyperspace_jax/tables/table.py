"""The one reader of tables: delimited text, Excel workbooks, Parquet and data frames."""

import contextlib
import csv
import dataclasses
import functools
import gc
import itertools
import os
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from hyperspace_jax.errors import UserError, listing
from hyperspace_jax.io import files
from hyperspace_jax.tables import frames, numbers, sheets, text

SUFFIXES = (".csv", ".tsv", ".txt", *sheets.SUFFIXES, *frames.SUFFIXES)
_UNREAD = (".xls", ".xlsb", ".ods", ".numbers")
_DELIMITERS = "\t,;|", " "  # Titles have spaces too, so those are tried last.
_NO_DELIMITER = "\0"
_HEADER_SEARCH_LINES = 50
_BLOCK_ROWS = 256

Records = Iterator[tuple[int, list[str]]]


class MissingHeaderError(UserError):
    """The table lacks the columns that were asked for."""


@dataclasses.dataclass(frozen=True)
class Table:
    """Cells stay text until numbers are asked for, so that `NA` and `007` stay what they are."""

    path: str
    headers: tuple[str, ...]  # As they were written; "" where the header cell is empty.
    cells: Sequence[frames.Column]  # By column.
    lines: Sequence[int]  # The line of the file on which each row starts.
    unit: str = "line"
    is_typed: bool = False  # Whether the source tells text from numbers.
    class_names: Mapping[str, tuple[str, ...]] = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def columns(self) -> tuple[str, ...]:
        """The names as they are compared."""
        return tuple(map(text.as_name, self.headers))

    def where(self, row: int) -> str:
        return f"{self.path}, {self.unit} {self.lines[row]}"

    def take(self, rows: Sequence[int] | np.ndarray) -> "Table":
        cells = [column.take(np.array(rows, int)) for column in self.cells]
        return dataclasses.replace(self, cells=cells, lines=[self.lines[row] for row in rows])

    def column(self, which: str | int, rows: slice = slice(None)) -> list[str]:
        """The text of a column, by name or position. For images, it is their paths, if any."""
        cells = self.cells[self.columns.index(which) if isinstance(which, str) else which][rows]
        if isinstance(cells, np.ndarray):
            return list(map(text.as_cell, cells.tolist()))
        if frames.are_images(cells):
            cells = pc.struct_field(cells, "path").cast(pa.string()).fill_null("")
        return cells.to_pylist()

    def text(self, column: str) -> list[str]:
        """The cells of a column, none of which may be blank."""
        if "" in (cells := self.column(column)):
            raise UserError(
                f'{self.where(cells.index(""))}: column "{column}" is blank. Fill it in, or remove '
                f"the {self.unit}."
            )
        return cells

    def numbers(self, positions: Sequence[int], remedy: str = "Correct it.") -> np.ndarray:
        """`[rows, len(positions)]` numbers, which are NaN where a cell is empty."""
        columns = [(self.cells[at], functools.partial(self.cell, at)) for at in positions]
        return np.stack(numbers.read(columns, remedy), axis=1)

    def cell(self, position: int, row: int) -> str:
        name = self.columns[position]
        return f"{self.where(row)}: column " + (f'"{name}"' if name else str(position + 1))


class _Start(NamedTuple):
    """A row that may be the header."""

    place: str  # The file, or its sheet.
    unit: str
    number: int
    cells: list[str]
    below: Records


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Reading makes many objects and no cycles, and Python would walk them again and again."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def read_table(
    source: Any,
    *,
    required: Sequence[str],
    preferred: Iterable[Sequence[str]] = (),
    prose: Sequence[str] = (),
) -> Table:
    """Reads a file or a data frame that has the `required` columns, given in lower case.

    The header is the first line that names them all, which also settles the delimiter or the
    sheet. Lines above it, blank lines, repeats of the header and empty columns are passed over.

    Args:
        source: A path, a data frame, or a `Table`.
        required: If it is empty, the header is the first line of two or more names.
        preferred: Sets of columns to look for first, in turn, in place of `required`.
        prose: Columns that may stand alone, and whose cells may be long and span lines.
    """
    content = _content(source)
    if isinstance(content, Table):
        table = content
        if not set(required) <= set(table.columns):
            raise MissingHeaderError(
                f"{table.path} has the columns {listing(table.columns)}, but needs "
                f"{listing(required)}. Add or rename them."
            )
    else:
        start = _header(str(source), content, [*preferred], required, prose)
        with _cells_up_to(
            text.MAX_BYTES - 1 if {*map(text.as_name, start.cells)} & {*prose} else 0
        ):
            table = _below(start)
    if not table.lines:
        raise UserError(f"{table.path} has a header and no rows. Check that it was saved whole.")
    used = [at for at, name in enumerate(table.headers) if name or any(table.column(at))]
    headers, cells = tuple(table.headers[at] for at in used), [table.cells[at] for at in used]
    return dataclasses.replace(table, headers=headers, cells=cells)


def of_frame(frame: Any, source: str) -> Table:
    named = list(frames.columns_of(frame, source))
    headers, cells = tuple(name for name, _ in named), [cells for _, cells in named]
    table = Table(source, headers, cells, range(len(frame)), "row", True, frames.class_names(frame))
    frames.refuse_repeats(table.columns, source)
    return table


def read_if_it_has(source: Any, required: Sequence[str]) -> Table | None:
    with contextlib.suppress(MissingHeaderError):
        return read_table(source, required=required)
    return None


def read_rows(path: files.PathLike) -> list[tuple[str, list[str]]]:
    """Each row that is not blank, with its place, for a table whose header is unknown or absent."""
    content = _content(path)
    rows: Iterable[tuple[str, list[str]]]
    if isinstance(content, Table):
        cells = zip(*map(content.column, range(len(content.cells))), strict=True)
        rows = ((content.where(at), list(row)) for at, row in enumerate(cells))
    elif isinstance(content, str):
        top = list(itertools.islice(_lines(content), _HEADER_SEARCH_LINES))
        uses = {mark: sum(mark in line for line in top) for mark in _DELIMITERS[0]}
        mark = max(uses, key=uses.__getitem__)
        mark = mark if 2 * uses[mark] > sum(bool(line.strip()) for line in top) else " "
        rows = ((f"{path}, line {at}", row) for at, row in _records(content, mark, str(path), 0))
    else:
        name = _only([name for name, sheet in content.items() if any(sheet)] or [""], str(path))
        numbered = enumerate(content.get(name, ()), start=1)
        rows = ((f'{path}, sheet "{name}", row {at}', row) for at, row in numbered)
    return [(where, row) for where, row in rows if any(row)]


def is_binary(path: files.PathLike) -> bool:
    return Path(path).suffix.lower() in (*sheets.SUFFIXES, *frames.SUFFIXES)


def refuse_other_spreadsheets(path: files.PathLike) -> None:
    if Path(path).suffix.lower() in _UNREAD:
        raise UserError(
            f"{path} is a kind of spreadsheet that is not read. Save it as .xlsx or CSV."
        )


def _content(source: Any) -> Table | dict[str, list[list[str]]] | str:
    """A table that knows its header, a workbook's sheets, or text."""
    if isinstance(source, Table):
        return source
    if not isinstance(source, str | os.PathLike):
        return of_frame(source, frames.NAME)
    refuse_other_spreadsheets(source)
    if (suffix := Path(source).suffix.lower()) in frames.SUFFIXES:
        return of_frame(frames.read(source), str(source))
    return sheets.read(source) if suffix in sheets.SUFFIXES else text.read_text(source)


@contextlib.contextmanager
def _cells_up_to(length: int) -> Iterator[None]:
    """The csv module has one limit for the whole process."""
    usual = csv.field_size_limit(max(length, csv.field_size_limit()))
    try:
        yield
    finally:
        csv.field_size_limit(usual)


def _header(
    path: str, content: Any, preferred: list[Any], required: Sequence[str], prose: Sequence[str]
) -> _Start:
    marks, space = _DELIMITERS
    # Prose has commas and spaces, so a column of it must be found before just any header is.
    top = _top(content).casefold()
    prose = [name for name in prose if name in top]
    attempts = [(marks, names) for names in (*preferred, *([name] for name in prose))]
    attempts += [(_NO_DELIMITER, [name]) for name in prose]
    attempts += [(marks, required), *((space, names) for names in (*preferred, required))]
    for delimiters, names in attempts:
        parts, fewest = _starts(path, content, delimiters, prose), 1 + (delimiters != _NO_DELIMITER)
        found = [next((s for s in some if _is_header(s, names, fewest)), None) for some in parts]
        if starts := {start.place: start for start in found if start}:
            _only([place.partition(', sheet "')[2][:-1] for place in starts], path)
            return starts.popitem()[1]
    rows = (s.cells for starts in _starts(path, content, _NO_DELIMITER, ()) for s in starts)
    first = next(filter(None, (" ".join(row).strip() for row in rows)), "")
    start = f'It starts with "{first[:60]}".' if first else "The file is empty."
    columns = f"the column{'s' * (len(names) > 1)} {listing(names)}"
    how = ", with commas, semicolons or tabs between the names" * isinstance(content, str)
    raise MissingHeaderError(
        f"{path}: no header line names {columns if names else 'two or more columns'}. {start} Add "
        f"or correct the header{how}."
    )


def _top(content: Any) -> str:
    if isinstance(content, str):
        return "".join(itertools.islice(_lines(content), _HEADER_SEARCH_LINES))
    return " ".join(" ".join(r) for rows in content.values() for r in rows[:_HEADER_SEARCH_LINES])


def _starts(
    path: str, content: Any, delimiters: str, prose: Sequence[str]
) -> Iterator[Iterator[_Start]]:
    """Those of the text, or of each sheet."""

    def start(at: int, line: str, mark: str) -> _Start:
        cells = _split(line, mark)
        has_prose = bool(prose) and any(text.as_name(cell) in prose for cell in cells)
        return _Start(path, "line", at, cells, _records(content, mark, path, at, has_prose))

    if isinstance(content, str):
        top = enumerate(itertools.islice(_lines(content), _HEADER_SEARCH_LINES), start=1)
        yield (start(at, line, mark) for at, line in top for mark in delimiters)
        return
    for name, rows in content.items():
        yield (
            _Start(f'{path}, sheet "{name}"', "row", at, cells, enumerate(rows[at:], at + 1))
            for at, cells in enumerate(rows[:_HEADER_SEARCH_LINES], start=1)
        )


def _only(sheets: list[str], path: str) -> str:
    if len(sheets) > 1:
        raise UserError(
            f"{path}: the sheets {listing(sheets)} could each be the table. Hide or remove all but "
            "one."
        )
    return sheets[0]


def _is_header(start: _Start, required: Sequence[str], fewest: int) -> bool:
    header, where = (
        list(map(text.as_name, start.cells)),
        f"{start.place}, {start.unit} {start.number}",
    )
    named = list(filter(None, header))
    # One cell alone is a title that happens to be a column's name.
    if len(header if required else named) < fewest or not set(required) <= set(header):
        return False
    counts = named == [str(at) for at in range(len(named))]  # A data frame's default.
    numeric = sum(bool(numbers.NUMBER.fullmatch(name)) for name in named)
    if not required and not counts and numeric > len(named) / 2:
        raise UserError(
            f"{where}: numbers come before any header. Add a first line that names the columns."
        )
    frames.refuse_repeats(named, where)
    return True


def _lines(content: str) -> Iterator[str]:
    return (match[0] for match in re.finditer(r".*\n|.+", content))


def _split(line: str, delimiter: str) -> list[str]:
    line = line.removeprefix("# ") if delimiter == " " else line  # As NumPy marks a header.
    with contextlib.suppress(csv.Error):  # With the wrong delimiter, a wide row is one long cell.
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    return []


def _records(
    content: str, delimiter: str, path: str, header_line: int, has_prose: bool = False
) -> Records:
    lines = itertools.islice(_lines(content), header_line, None)
    # In prose, only a quote that closes in the middle of a cell shows that one was left open.
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=has_prose)
    line = header_line + 1
    with contextlib.suppress(csv.Error):
        for cells in reader:
            # A cell may span lines, but one with a row's worth of delimiters has swallowed it.
            spans_lines = "\n" in (joined := "".join(cells)) and not has_prose
            if spans_lines and any(
                "\n" in cell and cell.count(delimiter) >= len(cells) - 1 for cell in cells
            ):
                break
            yield line, list(map(str.strip if joined.isascii() else text.trimmed, cells))
            line = header_line + reader.line_num + 1
        else:
            return
    raise UserError(
        f"{path}, line {line}: a quote opens and does not close at the end of its cell. Put the "
        "whole cell in quotes, and double any quotes inside it."
        if has_prose
        else f"{path}, line {line}: a quote opens and does not close on this line. Close it, or "
        "keep the cell on one line."
    )


def _below(start: _Start) -> Table:
    headers, names = tuple(map(text.as_cell, start.cells)), list(map(text.as_name, start.cells))
    records: Records = (
        (line, cells)
        for line, cells in start.below
        if any(cells) and (cells[0].casefold() != names[0] or [*map(text.as_name, cells)] != names)
    )
    top = list(itertools.islice(records, _HEADER_SEARCH_LINES))
    one_more = {cells[0] for _, cells in top if len(cells) == len(headers) + 1 and cells[-1]}
    if len(one_more) == len(top) > 2:  # As R's write.table leaves it.
        message = f"{start.place}: the header is one name short, so the first column"
        warnings.warn(f"{message} is taken for row names.", stacklevel=2)
        headers = ("", *headers)
    width, lines, blocks, records = len(headers), [], [], itertools.chain(top, records)
    while block := list(itertools.islice(records, _BLOCK_ROWS)):
        for line, cells in block:
            if any(cells[width:]):
                raise UserError(
                    f"{start.place}, {start.unit} {line}: {len(cells)} cells, but the header has "
                    f"{width}. Put quotes around any cell that contains the delimiter."
                )
            lines.append(line)
        rows = (cells[:width] + [""] * (width - len(cells)) for _, cells in block)
        blocks.append([pa.array(column, pa.large_string()) for column in zip(*rows, strict=True)])
    columns = [pa.chunked_array([pa.concat_arrays(parts)]) for parts in zip(*blocks, strict=True)]
    return Table(start.place, headers, columns, lines, start.unit)
