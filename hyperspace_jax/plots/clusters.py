"""Clusters on the sphere and by t-SNE, and the curve that shows how many there are."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike
from sklearn.manifold import TSNE

from hyperspace_jax.plots import scatter
from hyperspace_jax.plots.canvas import LITERAL, Canvas, class_colors

_TSNE_POINTS = 1000


def sphere(
    embeddings: ArrayLike,
    labels: ArrayLike,
    *,
    class_names: Sequence[str] | None = None,
    title: str = "",
) -> Figure:
    """Draws the directions of embeddings on a globe, from two opposite sides.

    More than three dimensions are shown by the first three principal components of the directions.

    Args:
        embeddings: `[examples, dim]`. Of more than 10,000, a fixed sample is drawn.
        labels: `[examples]` of any labels or clusters; or indices, if `class_names` is given.
        class_names: One name per class. The legend appears for up to 20 classes.
        title: Shown above the plot.

    Returns:
        A Matplotlib figure.

    Examples:
        >>> points, labels = np.random.default_rng(0).normal(size=(60, 2)), np.arange(60) % 3
        >>> figure = sphere(points, labels)
    """
    embeddings, labels, names = scatter.checked(embeddings, labels, class_names)
    shown, dim = scatter.sample(len(embeddings)), embeddings.shape[1]
    points, colors = scatter.on_globe(embeddings[shown]), class_colors(len(names))
    around, down = np.meshgrid(np.linspace(0, 2 * np.pi, 49), np.linspace(0, np.pi, 25))
    globe = np.cos(around) * np.sin(down), np.sin(around) * np.sin(down), np.cos(down)
    figure = Canvas(10, 5.2)
    for panel, (elevation, azimuth) in enumerate(((20, 30), (-20, 210)), start=1):
        axes: Any = figure.add_subplot(1, 2, panel, projection="3d", proj_type="ortho")
        axes.plot_wireframe(*globe, rstride=4, cstride=4, color="0.85", linewidth=0.5)
        up, turn = np.radians([elevation, azimuth])
        near = points @ [np.cos(up) * np.cos(turn), np.cos(up) * np.sin(turn), np.sin(up)] >= 0
        axes.scatter(*points[near].T, c=colors[labels[shown][near]], s=12, lw=0, depthshade=False)
        axes.view_init(elevation, azimuth)
        axes.set_box_aspect((1, 1, 1), zoom=1.6)
        axes.set_axis_off()
    reduced = f"; {dim} dimensions, by three principal components" if dim > 3 else ""
    figure.supxlabel(f"Front and back{reduced}", fontsize="medium")
    scatter.draw_legend(figure, names, colors)
    figure.suptitle(title, **LITERAL)
    return figure


def tsne(
    embeddings: ArrayLike,
    labels: ArrayLike,
    *,
    class_names: Sequence[str] | None = None,
    title: str = "",
) -> Figure:
    """Draws a fixed sample of up to 1,000 points by t-SNE.

    Args:
        embeddings: `[examples, dim]`.
        labels: `[examples]` of any labels or clusters; or indices, if `class_names` is given.
        class_names: One name per class.
        title: Shown above the plot.

    Returns:
        A Matplotlib figure.

    Examples:
        >>> points, labels = np.random.default_rng(0).normal(size=(60, 2)), np.arange(60) % 3
        >>> figure = tsne(points, labels)
    """
    embeddings, labels, names = scatter.checked(embeddings, labels, class_names)
    shown = scatter.sample(len(embeddings))[:_TSNE_POINTS]
    plane = np.zeros((len(shown), 2))
    if len(shown) > 1 and np.ptp(embeddings[shown], axis=0).any():
        perplexity = min(30, max((len(shown) - 1) / 3, 0.5))
        start = "pca" if embeddings.shape[1] > 1 else "random"
        model = TSNE(perplexity=perplexity, max_iter=500, init=start, random_state=0)
        plane = model.fit_transform(embeddings[shown])
    figure, colors = Canvas(7.5, 6.5), class_colors(len(names))
    axes = figure.add_subplot(xticks=[], yticks=[], xlabel=f"t-SNE of {len(shown):,} points")
    scatter.draw_points(axes, plane, colors[labels[shown]])
    scatter.draw_legend(figure, names, colors)
    axes.set_title(title, **LITERAL)
    return figure


def count_curve(curve: ArrayLike, count: int | None, *, title: str = "") -> Figure:
    """Draws the curve from which K is read.

    Args:
        curve: `CountEstimate.curve`.
        count: `CountEstimate.count`. The knee, at K − 1, is marked if there is one.
        title: Shown above the plot.

    Returns:
        A Matplotlib figure.

    Examples:
        >>> figure = count_curve([0.3, 1.5, 1.55, 1.55], 3)
    """
    angles = np.asarray(curve, float)[: max(40, 3 * (count or 0))] / np.pi
    figure = Canvas(6.5, 4.2)
    axes = figure.add_subplot(
        xlabel="Principal components kept, d", ylabel="Smallest angles of unlinked pairs, in π"
    )
    axes.plot(np.arange(1, len(angles) + 1), angles, marker=".")
    if count is not None:
        axes.axvline(count - 1, color="0.4", linestyle="--", linewidth=1)
    note = "No clear knee" if count is None else f"Knee at d = {count - 1}, so K = {count}"
    axes.text(0.97, 0.05, note, transform=axes.transAxes, horizontalalignment="right")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set_ylim(bottom=0)
    axes.grid(alpha=0.3)
    axes.set_title(title, **LITERAL)
    return figure
