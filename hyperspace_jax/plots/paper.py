"""A sweep's table as a plot that fits one column of a paper."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure

from hyperspace_jax.plots.canvas import LITERAL, Canvas, class_colors, literal_legend

COLUMN_WIDTH = 3.25  # Inches, as in the two-column styles of ICML and CVPR.
_POINTS = 8
_MARKERS = "os^Dv<>PX*"  # They keep the lines apart in grey print.
_LETTERS_PER_INCH = 15


def lines(
    series: Mapping[str, tuple[Sequence[float], Sequence[float]]],
    ticks: Sequence[str],
    places: Sequence[float] | None,
    *,
    across: str,
    up: str,
    width: float,
) -> Figure:
    """Draws each series' means with error bars. With no `places`, the points are not joined."""
    room = width * _LETTERS_PER_INCH
    per_line = max(1, min(len(series), int(room / (max(map(len, series)) + 6))))
    figure = Canvas(width, 0.66 * width + 0.16 * -(-len(series) // per_line))
    axes, handles = figure.add_subplot(), []
    at = np.arange(len(ticks), dtype=float) if places is None else np.array(places, float)
    order, styles = np.argsort(at), zip(class_colors(len(series)), itertools.cycle(_MARKERS))
    for number, (values, (color, marker)) in enumerate(zip(series.values(), styles, strict=True)):
        shift = 0.6 * ((number + 0.5) / len(series) - 0.5) if places is None else 0
        means, spreads = (np.array(part, float)[order] for part in values)
        style = {"color": color, "marker": marker, "linestyle": "" if places is None else "-"}
        handles.append(
            axes.errorbar(at[order] + shift, means, spreads, ms=3.5, lw=1, capsize=2, **style)
        )
    if places is None:
        axes.set_xlim(-0.5, len(ticks) - 0.5)
    elif at.min() > 0 and at.max() >= 8 * at.min():
        axes.set_xscale("log")
        axes.minorticks_off()
    is_crowded = len(ticks) * max(map(len, ticks)) > 0.8 * room
    slant: dict[str, Any] = {"rotation": 30, "ha": "right"} if is_crowded else {}
    axes.set_xticks(at, ticks, **slant, **LITERAL)
    axes.tick_params(labelsize=_POINTS)
    axes.set_xlabel(across, size=_POINTS, **LITERAL)
    axes.set_ylabel(up, size=_POINTS, **LITERAL)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.3, lw=0.5)
    if any(series):
        where = {"loc": "outside upper center", "ncols": per_line, "columnspacing": 1}
        literal_legend(figure, handles, list(series), fontsize=_POINTS, **where)
    return figure


def save(figure: Figure, path: Path, mark: str) -> None:
    # Publishers refuse Matplotlib's default Type 3 fonts.
    with mpl.rc_context({"pdf.fonttype": 42}):
        figure.savefig(path, dpi=300, metadata={"Creator": mark})
