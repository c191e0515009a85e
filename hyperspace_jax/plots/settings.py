"""Metrics against the setting that a sweep varies."""

import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from hyperspace_jax.plots.canvas import LITERAL, Canvas, class_colors, legible, literal_legend

Series = dict[str, list[tuple[Any, list[float]]]]  # By name: each setting, and its value per seed.


def by_setting(
    panels: Mapping[str, Series], option: str, *, rates: Collection[str] = (), title: str = ""
) -> Figure:
    """A panel per metric, with the mean, the standard deviation and a dot per seed."""
    first = next(iter(panels.values()))
    settings = list(dict.fromkeys(at for points in first.values() for at, _ in points))
    is_scale = all(type(at) in (int, float) for at in settings)
    height = 3.8 if is_scale else max(2.6, 1.2 + 0.2 * len(settings) * (1 + len(first) / 2))
    figure = Canvas(2.5 + 3.8 * len(panels), height)
    row = figure.subplots(1, len(panels), squeeze=False, sharey=not is_scale)[0]
    for axes, (name, series) in zip(row, panels.items(), strict=True):
        handles = _draw(axes, series, None if is_scale else settings)
        along, across = (axes.xaxis, axes.yaxis) if is_scale else (axes.yaxis, axes.xaxis)
        if is_scale and min(settings) > 0 and max(settings) >= 10 * min(settings):
            axes.set_xscale("log")
            axes.minorticks_off()
        places = settings if is_scale else range(len(settings))
        along.set_ticks(places, [legible(str(at)) for at in settings], **LITERAL)
        along.set_label_text(option if is_scale or axes is row[0] else "", **LITERAL)
        across.set_label_text(name, **LITERAL)
        if name in rates:
            across.set_major_formatter(PercentFormatter(1))
        if not is_scale:
            axes.set_ylim(len(settings) - 0.5, -0.5)
            axes.locator_params(axis="x", nbins=5)
        axes.grid(alpha=0.3)
    if len(first) > 1:
        literal_legend(figure, handles, list(first), loc="outside lower center")
    figure.suptitle(title, **LITERAL)
    return figure


def _draw(axes: Axes, series: Series, categories: list[Any] | None) -> list[Any]:
    handles, colors = [], class_colors(len(series))
    for at, (points, color) in enumerate(zip(series.values(), colors, strict=True)):
        if categories:
            shift = 0.6 * ((at + 0.5) / len(series) - 0.5)
            points = [(categories.index(setting) + shift, values) for setting, values in points]
        places, seeds = zip(*sorted(points), strict=True)
        means = [np.mean(values) if values else math.nan for values in seeds]
        spreads = [np.std(values, ddof=1) if len(values) > 1 else 0 for values in seeds]
        dots = np.repeat(places, list(map(len, seeds))), np.concatenate(seeds)
        style: dict[str, Any] = {"color": color, "marker": "o", "capsize": 3}
        if categories:
            handles.append(axes.errorbar(means, places, xerr=spreads, linestyle="", **style))
        else:
            handles.append(axes.errorbar(places, means, yerr=spreads, **style))
        axes.plot(*(dots[::-1] if categories else dots), ".", color=color, alpha=0.4)
    return handles
