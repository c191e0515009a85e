"""Reads results back from the tables in `experiments/results`."""

import re
from typing import NamedTuple

from reporting import RESULTS


class Figure(NamedTuple):
    """A cell that starts with a number, such as `63.75 ± 0.14%` or `3.58 (2.54 to 7.19)`."""

    text: str
    value: float
    deviation: float | None

    def __str__(self) -> str:
        return self.text


def rows(page: str, heading: str = "") -> list[dict[str, str]]:
    """The rows of every table that stands right under the heading, or under the title."""
    found, header, current = [], None, ""
    for line in (RESULTS / f"{page}.md").read_text(encoding="utf-8").splitlines():
        if line.startswith("##"):
            current = line.lstrip("# ")
        if not line.startswith("|"):
            header = None
            continue
        cells = [re.sub(r"\\(.)", r"\1", cell.strip()) for cell in re.split(r"(?<!\\)\|", line)]
        if header is None:
            header = cells[1:-1]
        elif current == heading and cells[1] != "---":
            found.append(dict(zip(header, cells[1:-1], strict=True)))
    return found


def cell(page: str, heading: str, row: str | tuple[str, ...], column: str) -> str:
    """`row` is the text of the row's first cell or cells."""
    start = [row] if isinstance(row, str) else list(row)
    matches = [
        each[column]
        for each in rows(page, heading)
        if column in each and list(each.values())[: len(start)] == start
    ]
    if len(matches) != 1:
        raise LookupError(f'{page}.md has {len(matches)} cells for {row}, {column} in "{heading}".')
    return matches[0]


def parsed(text: str) -> Figure:
    value, deviation = re.match(r"(-?[\d,.]+)(?: ± ([\d.]+))?", text).groups()
    return Figure(text, float(value.replace(",", "")), deviation and float(deviation))


def figure(page: str, heading: str, row: str | tuple[str, ...], column: str) -> Figure:
    return parsed(cell(page, heading, row, column))


def command(page: str) -> str:
    """The one that wrote the file, in backticks. It stands first after the title."""
    return re.search(r"`[^`]+`", (RESULTS / f"{page}.md").read_text(encoding="utf-8"))[0]
