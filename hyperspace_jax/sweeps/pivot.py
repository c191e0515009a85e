"""A finished sweep as a two-way table and a plot, ready for a paper."""

from __future__ import annotations

import dataclasses
import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from hyperspace_jax.errors import UserError, listing, require, suggest
from hyperspace_jax.evaluation import summary
from hyperspace_jax.io import files, formatting, outputs
from hyperspace_jax.io.files import PathLike
from hyperspace_jax.plots import paper
from hyperspace_jax.registry import values
from hyperspace_jax.registry.limits import Whole
from hyperspace_jax.sweeps import sweep_tables
from hyperspace_jax.sweeps.sweep_tables import Table
from hyperspace_jax.training.selection import Criterion

_MARK = "Made by hyperspace_jax.tabulate"
_DATA = ("data", "dataset", "data.name")  # Options whose values are not compared.
_PICTURES = (".pdf", ".svg", ".png")
# What we wrote, and nothing more: a paper into which the table was pasted has the mark too.
_OWN_FILES = {
    ".tex": rf"% {_MARK}.*\n\\begin{{tabular}}((?!\\end).*\n)+\\end{{tabular}}\n\Z",
    ".md": rf"<!-- {_MARK} -->\n\n(\|.*\n)+\Z",
} | dict.fromkeys(_PICTURES, f"(?s).*{_MARK}")
_STATISTICS: dict[str, Callable[[Sequence[float]], float]] = {
    "mean": lambda found: statistics.fmean(found) if found else math.nan,
    "std": summary.deviation,
    "interval": summary.interval,
    "seeds": len,
}
_SPREADS = {"interval": " ± 95% confidence interval", "std": " ± standard deviation", "none": ""}


@dataclasses.dataclass(frozen=True)
class _Column:
    names: tuple[str, ...]  # The option's value, the metric, or both.
    criterion: Criterion
    place: Any  # The option's value, or None where the columns are metrics.
    cells: Mapping[tuple[str, ...], Sequence[float]]  # By row, a value per seed.

    @property
    def name(self) -> str:
        return ": ".join(self.names)

    @property
    def unit(self) -> float:
        return 100 if summary.is_rate(self.criterion.metric) else 1


@dataclasses.dataclass(frozen=True, repr=False)
class SweepTable:
    """A two-way table of a sweep's means over seeds, from `tabulate`. A notebook displays it."""

    _row_axes: Sequence[str]
    _rows: Mapping[tuple[str, ...], Any]  # With the value of the first option of each.
    _column_axis: str
    _columns: Sequence[_Column]
    _metric: str
    _spread: str
    _digits: int | None
    _has_rivals: bool  # Not if the rows are data sets.

    def to_latex(self) -> str:
        """A `tabular` for the `booktabs` package, after a comment that says what it shows."""
        names = [column.names for column in self._columns]
        above = dict.fromkeys(each[0] if each[1:] else self._column_axis for each in names)
        table = formatting.as_latex(
            self._shown(),
            numbers=len(names),
            headings=[*filter(None, above)],
            names=[each[-1] for each in names],
        )
        return f"% {_MARK}. {' '.join(self._caption().split())}\n{table}\n"

    def to_markdown(self) -> str:
        """The table in Markdown."""
        return formatting.as_markdown(self._shown())

    def to_frame(self, statistic: str = "mean") -> pd.DataFrame:
        """The table as a pandas data frame of numbers, in which rates are fractions.

        Args:
            statistic: "mean", "std", "seeds", or "interval" for half the width of the 95%
                confidence interval.

        Returns:
            `[rows, columns]`, with NaN where a value is missing.
        """
        require(statistic in _STATISTICS, "statistic", statistic, f"one of {listing(_STATISTICS)}")
        index = pd.DataFrame(list(self._rows), columns=self._row_axes).set_index([*self._row_axes])
        found = {column.name: self._each(column, statistic) for column in self._columns}
        frame = pd.DataFrame(found, index.index)
        if self._columns[0].names[1:]:
            frame.columns = pd.MultiIndex.from_tuples([column.names for column in self._columns])
            return frame.rename_axis(columns=[self._column_axis, None])
        return frame.rename_axis(columns=self._column_axis or None)

    def plot(self, *, width: float = paper.COLUMN_WIDTH) -> Figure:
        """Draws a line for each row across the columns, with the table's error bars.

        Args:
            width: In inches. The text is 8 points high at this width, so do not scale the plot.

        Returns:
            A Matplotlib figure. A table with one column has its rows along the axis.
        """
        require(width >= 1.5, "width", width, "at least 1.5 inches")
        if not self._metric:
            raise UserError("A plot shows one metric, and this table has several. Name one.")
        names, unit = [", ".join(row) for row in self._rows], self._columns[0].unit
        means, spreads = (
            unit * np.transpose([self._each(column, kind) for column in self._columns])
            for kind in ("mean", self._spread)
        )
        if self._column_axis:
            series = dict(zip(names, zip(means, spreads, strict=True), strict=True))
            ticks, places = zip(*((c.name, c.place) for c in self._columns), strict=True)
        else:
            series = {"": (means[:, 0], spreads[:, 0])}
            ticks, places = tuple(names), tuple(self._rows.values())
        is_scale = all(type(at) in (int, float) for at in places) and len({*places}) == len(ticks)
        across = self._column_axis or ", ".join(a for a in self._row_axes if a != "case")
        figure = paper.lines(
            series, ticks, places if is_scale else None, across=across, up=self._metric, width=width
        )
        if unit == 100 and "error" not in self._columns[0].criterion.metric:
            low, high = figure.axes[0].get_ylim()  # A wide interval can reach past any rate.
            figure.axes[0].set_ylim(max(low, -2), min(high, 102))
        return figure

    def save(self, *paths: PathLike, width: float = paper.COLUMN_WIDTH) -> None:
        """Writes the table or its plot. It replaces only a file that it wrote itself.

        Args:
            *paths: `.tex` and `.md` files get the table, and `.pdf`, `.svg` and `.png` the plot.
            width: The plot's, in inches.
        """
        targets = [files.any_path(path) for path in paths]
        texts = {".tex": self.to_latex(), ".md": f"<!-- {_MARK} -->\n\n{self.to_markdown()}"}
        for path in targets:
            kind = path.suffix.lower()
            require(kind in _OWN_FILES, "The file", path.name, f"one of {listing(_OWN_FILES)}")
            outputs.check_replaceable(path, _OWN_FILES[kind], "a table or a plot of a sweep")
        is_drawn = any(path.suffix.lower() in _PICTURES for path in targets)
        figure = self.plot(width=width) if is_drawn else None
        for path in targets:
            files.make_folder(path.parent)
            _write(path, texts.get(path.suffix.lower()), figure)

    def __repr__(self) -> str:
        return f"{formatting.as_text(self._shown())}\n\n{self._caption()}"

    def _repr_html_(self) -> str:
        return formatting.as_html(self._shown())

    def _caption(self) -> str:
        seeds = sorted({len(found) for c in self._columns for found in c.cells.values() if found})
        count = f"{seeds[0]} to {seeds[-1]}" if len(seeds) > 1 else seeds[0]
        over = "one seed" if count == 1 else f"mean{_SPREADS[self._spread]} over {count} seeds"
        by = f" by {self._column_axis}" if self._column_axis else ""
        return f"{self._metric or 'Metrics'}{by}: {over}."

    def _each(self, column: _Column, statistic: str) -> list[float]:
        of_seeds = _STATISTICS.get(statistic, lambda _: math.nan)  # The spread "none" has none.
        return [of_seeds(column.cells.get(row, ())) for row in self._rows]

    def _shown(self) -> formatting.Rows:
        # The spaces keep one heading from replacing another of the same name.
        axes = [axis + " " * at for at, axis in enumerate(self._row_axes, start=1)]
        rows: list[dict[str, object]] = [dict(zip(axes, row, strict=True)) for row in self._rows]
        for column in self._columns:
            digits = (3 if column.unit == 1 else 1) if self._digits is None else self._digits
            means = [round(column.unit * mean, digits) for mean in self._each(column, "mean")]
            # Rows compete only if they differ in the first option alone.
            rivals = defaultdict[tuple[str, ...], list[float]](list)
            for labels, mean in zip(self._rows, means, strict=True):
                rivals[labels[1:]] += [column.criterion.sign * mean] * math.isfinite(mean)
            spreads = self._each(column, self._spread)
            for at, (row, labels, mean) in enumerate(zip(rows, self._rows, means, strict=True)):
                merits = rivals[labels[1:]] if self._has_rivals else []
                text = "–" if math.isnan(mean) else f"{mean:.{digits}f}"
                if math.isfinite(spreads[at]):
                    text += f" ± {column.unit * spreads[at]:.{digits}f}"
                is_best = len(merits) > 1 and column.criterion.sign * mean == max(merits)
                row[column.name] = formatting.Bold(text) if is_best else text
        return rows


def tabulate(
    workdir: PathLike,
    metric: str | Sequence[str] | None = None,
    *,
    rows: str | None = None,
    columns: str | None = None,
    names: Mapping[Any, str] | None = None,
    spread: str = "interval",
    digits: int | None = None,
    table: str | None = None,
) -> SweepTable:
    """Arranges a finished sweep as a two-way table, with the best of each column in bold.

    It reads the stored results and trains nothing. Rates are shown as percentages.

    Args:
        workdir: The sweep's folder.
        metric: What the cells show; by default, the sweep's first metric. Several metrics go
            beneath each column, or else are the columns. Losses, errors, ECE, δ_rel and FPR95 are
            best when low, and `min:` or `max:` before a name says otherwise.
        rows: The option that goes down the table, or "case". By default it is the sweep's first.
            Any option that is neither this nor `columns` gets a column beside it.
        columns: The option that goes across. By default it is the data set, if that varies; or
            else, with one metric, the sweep's last option.
        names: What to print for an option, a value or a metric, such as `{"arcface": "ArcFace"}`.
            `"OPTION=VALUE"` names a value of one option alone. These are text, and never LaTeX.
        spread: "interval" for the 95% confidence interval of the mean, "std", or "none".
        digits: Decimal places. By default, percentages have one and other metrics three.
        table: Which table to take, if the sweep file has several.

    Returns:
        The table, which can be saved as LaTeX or as a plot, or turned into a data frame.

    Examples:
        >>> config = hx.get_config("virtual_softmax:digits", {"epochs": 2, "logging.plots": False})
        >>> rows = hx.sweep(config, "runs/sweep", grid={"optimizer.learning_rate": [1e-3, 1e-2]})
        >>> table = tabulate("runs/sweep", "accuracy", names={"optimizer.learning_rate": "Rate"})
        >>> table.save("table.tex", "plot.pdf")
    """
    require(spread in _SPREADS, "spread", spread, f"one of {listing(_SPREADS)}")
    digits = values.coerce("digits", digits, Whole | None)
    found = _chosen(sweep_tables.reopened(files.any_path(workdir)), table, workdir)
    asked = [metric] if isinstance(metric, str) else list(metric or found.shown[:1])
    criteria = [Criterion.of_any_split(spec) for spec in asked]
    for lacked in (c.metric for c in criteria if c.metric not in found.names):
        raise UserError(f"No run has the metric {lacked}. {suggest(lacked, found.names)}")
    down, across = _axes(list(found.groups[0].labels), rows, columns, len(criteria))
    shown = _display_names(found, names or {})

    def label(axis: str, value: Any) -> str:
        text = values.as_flag(value)
        return shown.get(f"{axis}={text}", shown.get(text, text))

    def title(name: str) -> str:
        return shown.get(name, name) + " (%)" * summary.is_rate(name)

    by_row, cells = dict[tuple[str, ...], Any](), dict[tuple[Any, Criterion, Any], Any]()
    for group in found.groups:
        row = tuple(label(axis, group.labels[axis]) for axis in down)
        by_row[row], place = group.labels[down[0]], group.labels.get(across)
        for criterion in criteria:
            name: tuple[str, ...] = (label(across, place),) if across else ()
            name += (title(criterion.metric),) * (len(criteria) > 1 or not across)
            column = cells.setdefault((name, criterion, place), {})
            if row in column or sum(key[0] == name for key in cells) > 1:
                raise UserError(
                    f"Two rows or two columns have one name, at {listing((*row, *name))}. Change "
                    "one in names."
                )
            column[row] = list(group.values(criterion.metric).values())
    return SweepTable(
        [shown.get(axis, axis) for axis in down],
        by_row,
        shown.get(across, across),
        [_Column(*key, column) for key, column in cells.items()],
        title(criteria[0].metric) if len(criteria) == 1 else "",
        spread,
        digits,
        down[0] not in _DATA,
    )


def _write(path: Path, text: str | None, figure: Any) -> None:
    if text:
        files.write_text(path, text)
    else:
        with files.replacing(path) as scratch:
            paper.save(figure, scratch, _MARK)


def _chosen(tables: Sequence[Table], name: str | None, workdir: PathLike) -> Table:
    named = {table.study.name: table for table in tables}
    if name is None and len(named) > 1:
        raise UserError(f"{workdir} has the tables {listing(named)}. Choose one with table.")
    if name is not None and name not in named:
        raise UserError(f'{workdir} has no table "{name}". {suggest(name, named)}')
    if not (table := named.get(name or "", tables[0])).shown:
        raise UserError(f"No run of {workdir} has any metrics. See its summary.md.")
    return table


def _axes(
    varied: list[str], rows: str | None, columns: str | None, metrics: int
) -> tuple[list[str], str]:
    """The options that go down, and the one that goes across, if any does."""
    if not varied:
        raise UserError("The sweep varies nothing but its seed. Give it a grid or cases.")
    for name in (name for name in (rows, columns) if name and name not in varied):
        raise UserError(f"The sweep does not vary {name}. {suggest(name, varied)}")
    if len(varied) > 1:
        columns = columns or next((name for name in varied if name in _DATA and name != rows), None)
    first = rows or next((name for name in varied if name != columns), columns)
    require(first != columns, "columns", columns, "another option than the rows'")
    others = [name for name in varied if name != first]
    across = columns or (others[-1] if others and metrics == 1 else "")
    return [str(first), *(name for name in others if name != across)], across


def _display_names(table: Table, names: Mapping[Any, str]) -> dict[str, str]:
    known = [*table.names]
    for axis, value in (item for group in table.groups for item in group.labels.items()):
        known += [axis, text := values.as_flag(value), f"{axis}={text}"]
    shown = {values.as_flag(key): str(name) for key, name in names.items()}
    for key in (key for key in shown if key not in known):
        raise UserError(
            f'names: the sweep has no option, value or metric "{key}". {suggest(key, known)}'
        )
    return shown
