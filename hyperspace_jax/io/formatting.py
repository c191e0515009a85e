"""Tables for screens, pages, papers and spreadsheets, in which users' text stays text."""

import csv
import html
import io
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

Rows = Sequence[Mapping[str, object]]
FORMULA_STARTS = ("=", "+", "-", "@")
_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau "
    "upsilon phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
)
_LATEX = str.maketrans(
    {mark: f"\\{mark}" for mark in "&%$#_{}"}
    | {mark: f"{{{mark}}}" for mark in "[]*-`'"}  # These would join a neighbour, or a line's end.
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$"}
    | {  # pdfLaTeX has these as symbols only.
        letter: f"$\\{name}$"
        for letter, name in zip("αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ", _GREEK.split(), strict=True)
    }
)


class Bold(str):
    """A cell that stands out, in the forms that can show that."""


class ShownRows(list[dict[str, Any]]):
    """Rows that a notebook shows as the given table."""

    def __init__(self, rows: Iterable[dict[str, Any]] = (), table: str = "") -> None:
        super().__init__(rows)
        self._table = table

    def _repr_html_(self) -> str:
        return self._table


def as_text(rows: Rows) -> str:
    """Aligned columns for a terminal."""
    grid = [[re.sub(r"[\x00-\x1f\x7f]", " ", str(cell)) for cell in line] for line in _grid(rows)]
    widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
    grid.insert(1, ["-" * width for width in widths])
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in grid)


def as_markdown(rows: Rows) -> str:
    grid = _styled(rows, _escape_markdown, "**{}**")
    grid.insert(1, ["---"] * len(grid[0]))
    return "".join(f"| {' | '.join(line)} |\n" for line in grid)


def as_html(rows: Rows) -> str:
    head, *body = _styled(rows, html.escape, "<b>{}</b>")
    lines = "".join(f"<tr><td>{'</td><td>'.join(line)}</td></tr>" for line in body)
    # Notebooks typeset what lies between dollar signs, except in these classes.
    return (
        '<table class="tex2jax_ignore mathjax_ignore">'
        f"<thead><tr><th>{'</th><th>'.join(head)}</th></tr></thead><tbody>{lines}</tbody></table>"
    )


def as_latex(
    rows: Rows, *, numbers: int = 0, headings: Sequence[str] = (), names: Sequence[str] = ()
) -> str:
    """A `tabular` with the rules of the booktabs package.

    The last `numbers` columns are aligned right, and shared equally among any `headings`.
    `names` replaces their names.
    """
    grid = _styled(rows, _escape_latex, r"\textbf{{{}}}")
    texts, above = len(grid[0]) - numbers, []
    grid[0][texts:] = [*map(_escape_latex, names)] or grid[0][texts:]
    if headings:
        each = numbers // len(headings)
        spans = (rf"\multicolumn{{{each}}}{{c}}{{{_escape_latex(text)}}}" for text in headings)
        rules = (
            rf"\cmidrule(l){{{at + 1}-{at + each}}}" for at in range(texts, len(grid[0]), each)
        )
        above = ["& " * texts + " & ".join(spans) + r" \\", "".join(rules)]
    head, *body = (" & ".join(line) + r" \\" for line in grid)
    start = rf"\begin{{tabular}}{{{'l' * texts}{'r' * numbers}}}"
    return "\n".join(
        [start, r"\toprule", *above, head, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"]
    )


def as_csv(rows: Rows) -> str:
    def written(line: Sequence[object]) -> str:
        # A cell is quoted only for the characters that end a line, so both must be among those.
        csv.writer(buffer := io.StringIO()).writerow(map(_escape_formula, line))
        return buffer.getvalue().removesuffix("\r\n") + "\n"

    return "".join(map(written, _grid(rows)))


def by_row(
    columns: Mapping[str, Sequence[object]],
    ids: np.ndarray | None,
    rows: np.ndarray | None = None,
    carried: Mapping[str, np.ndarray] | None = None,
) -> Rows:
    return as_rows(by_column(columns, ids, rows, carried or {}))


def as_rows(named: Mapping[str, Sequence[object]]) -> Rows:
    return [dict(zip(named, cells, strict=True)) for cells in zip(*named.values(), strict=True)]


def by_column(
    columns: Mapping[str, Sequence[object]],
    ids: np.ndarray | None,
    rows: np.ndarray | None,
    carried: Mapping[str, np.ndarray],
) -> dict[str, Sequence[object]]:
    """Led by the ids, or else by `rows` or numbers from 0, and ended by the user's columns."""
    if ids is not None:
        named = {"id": ids.tolist(), **columns}
    else:
        count = len(next(iter(columns.values())))
        named = {"row": range(count) if rows is None else rows.tolist(), **columns}
    taken = {name.casefold() for name in named}
    for name, cells in carried.items():
        while name.casefold() in taken:
            name += " (given)"
        taken.add(name.casefold())
        named[name] = cells.tolist()
    return named


def _grid(rows: Rows) -> list[list[object]]:
    columns = list(dict.fromkeys(column for row in rows for column in row))
    return [list(columns), *([row.get(column, "") for column in columns] for row in rows)]


def _styled(rows: Rows, escape: Callable[[str], str], bold: str) -> list[list[str]]:
    return [
        [(bold if isinstance(cell, Bold) else "{}").format(escape(str(cell))) for cell in line]
        for line in _grid(rows)
    ]


def _escape_latex(text: str) -> str:
    return " ".join(text.split()).translate(_LATEX)


def _escape_markdown(text: str) -> str:
    # An underscore inside a word is not emphasis, and names are easier to read unescaped.
    special = r"[\\`*\[\]<>|&$~]|(?<![^\W_])_|_(?![^\W_])"
    return re.sub(special, r"\\\g<0>", " ".join(text.split()))


def _escape_formula(cell: object) -> object:
    """Spreadsheets run text that starts like a formula, unless an apostrophe leads it."""
    if isinstance(cell, str) and cell.lstrip().startswith(FORMULA_STARTS):
        return cell if re.fullmatch(r"-[1-9]\d{0,14}|-(0|[1-9]\d*)[.,]\d+", cell) else f"'{cell}"
    return cell
