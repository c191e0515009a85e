"""Embeddings in the plane, with their spheres and proxies."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Circle
from numpy.typing import ArrayLike

from hyperspace_jax.errors import UserError
from hyperspace_jax.plots.canvas import LITERAL, Canvas, class_colors, literal_legend

_MAX_POINTS = 10_000
_MAX_NAMES = 20
_MAX_SPHERES = 30
_GRID = 400


def embeddings(
    embeddings: ArrayLike,
    labels: ArrayLike,
    *,
    proxies: ArrayLike | None = None,
    class_names: Sequence[str] | None = None,
    predict: Callable[[np.ndarray], ArrayLike] | None = None,
    title: str = "",
) -> Figure:
    """Draws embeddings, coloured by class.

    More than two dimensions are shown by their first two principal components. With proxies,
    only the direction is projected, and each point keeps its true distance from the origin.

    Args:
        embeddings: `[examples, dim]`. Of more than 10,000, a fixed sample is drawn.
        labels: `[examples]` of any type; or class indices, if `proxies` or `class_names` is given.
        proxies: `[classes, dim]`, each drawn as a star on the sphere through it.
        class_names: One name per class. The legend appears for up to 20 classes.
        predict: From `[n, 2]` points to class indices. In 2-D, it shades each class's region.
        title: Shown above the plot.

    Returns:
        A Matplotlib figure.

    Examples:
        >>> points, labels = np.random.default_rng(0).normal(size=(60, 2)), np.arange(60) % 3
        >>> figure = embeddings(points, labels)
    """
    anchors = None if proxies is None else np.asarray(proxies, float)
    if class_names is None and anchors is not None:
        class_names = [str(index) for index in range(len(anchors))]
    embeddings, labels, class_names = checked(embeddings, labels, class_names)
    shown = sample(len(embeddings))
    plane, stars = _flatten(embeddings[shown], anchors)
    colors = class_colors(len(class_names))
    figure = Canvas(7.5, 6.5)
    axes = figure.add_subplot(aspect="equal")
    draw_points(axes, plane, colors[labels[shown]])
    if stars is not None:
        _draw_spheres(axes, stars, colors)
        radii = np.linalg.norm(stars, axis=1)
        class_names = [f"{n}  (r = {r:.3g})" for n, r in zip(class_names, radii, strict=True)]
    if predict is not None and embeddings.shape[1] == 2:
        _draw_regions(axes, predict, colors)
    draw_legend(figure, class_names, colors)
    if embeddings.shape[1] > 2:
        kept = "" if stars is None else " of direction; norms are true"
        axes.set_xlabel(f"{embeddings.shape[1]} dimensions, by two principal components{kept}")
    axes.set_title(title, **LITERAL)
    return figure


def checked(
    points: ArrayLike, labels: ArrayLike, class_names: Sequence[str] | None
) -> tuple[np.ndarray, np.ndarray, Sequence[str]]:
    """The points, their class indices, and the classes' names."""
    points, labels = np.asarray(points, float), np.asarray(labels)
    if points.ndim != 2 or labels.shape != points.shape[:1]:
        raise UserError(
            f"embeddings has shape {points.shape} and labels {labels.shape}. Give [examples, dim] "
            "and [examples]."
        )
    if class_names is None:
        found, labels = np.unique(labels, return_inverse=True)
        class_names = [str(label) for label in found]
    if not np.isin(labels, np.arange(len(class_names))).all():
        raise UserError(f"labels must be class indices from 0 to {len(class_names) - 1}.")
    return points, labels.astype(int), class_names


def _flatten(
    points: np.ndarray, proxies: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray | None]:
    if proxies is None:
        return in_plane(points), None
    plane = keeping_norms(np.concatenate([points, proxies]))
    return plane[: len(points)], plane[len(points) :]


def sample(count: int) -> np.ndarray:
    """The points to draw, in an order that hides no class behind another."""
    return np.random.default_rng(0).permutation(count)[:_MAX_POINTS]


def keeping_norms(points: np.ndarray) -> np.ndarray:
    """`[points, 2]`: directions are projected, and lengths are kept."""
    if points.shape[1] <= 2:
        return np.pad(points, [(0, 0), (0, 2 - points.shape[1])])
    return unit(principal(unit(points), 2)) * np.linalg.norm(points, axis=1, keepdims=True)


def in_plane(points: np.ndarray) -> np.ndarray:
    return keeping_norms(points) if points.shape[1] <= 2 else principal(points, 2)


def on_globe(points: np.ndarray) -> np.ndarray:
    """`[points, 3]` of length 1, by the principal components of the directions."""
    if (dim := points.shape[1]) > 3:
        return unit(principal(unit(points), 3))
    return np.pad(unit(points), [(0, 0), (0, 3 - dim)])


def draw_points(axes: Axes, plane: np.ndarray, colors: np.ndarray) -> None:
    size = float(np.clip(6000 / max(len(plane), 1), 3, 16))
    axes.scatter(plane[:, 0], plane[:, 1], c=colors, s=size, alpha=0.7, linewidths=0)


def principal(points: np.ndarray, count: int) -> np.ndarray:
    centred = points - points.mean(axis=0)
    return centred @ np.linalg.eigh(centred.T @ centred).eigenvectors[:, ::-1][:, :count]


def unit(points: np.ndarray) -> np.ndarray:
    return points / np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-12)


def _draw_regions(
    axes: Axes, predict: Callable[[np.ndarray], ArrayLike], colors: np.ndarray
) -> None:
    axes.autoscale_view()
    extent = (*axes.get_xlim(), *axes.get_ylim())
    grid = np.meshgrid(np.linspace(*extent[:2], _GRID), np.linspace(*extent[2:], _GRID))
    classes = np.asarray(predict(np.stack(grid, axis=-1, dtype=np.float32).reshape(-1, 2)))
    regions = colors[classes.reshape(_GRID, _GRID)]
    axes.imshow(regions, extent=extent, origin="lower", alpha=0.13, zorder=-1)


def _draw_spheres(axes: Axes, proxies: np.ndarray, colors: np.ndarray) -> None:
    radii = {float(f"{radius:.4g}") for radius in np.linalg.norm(proxies, axis=1)}
    if len(radii) <= _MAX_SPHERES:
        for radius in radii:
            axes.add_patch(Circle((0, 0), radius, fill=False, color="0.75", lw=0.7, zorder=0))
    size = 420 if len(proxies) <= _MAX_NAMES else 80
    x, y = proxies.T
    # Hollow and underneath, since a well-trained class is no larger than its star.
    axes.scatter(
        x, y, c="none", marker="*", s=size, edgecolors=list(colors), linewidths=0.8, zorder=0.5
    )


def draw_legend(figure: Figure, names: Sequence[str], colors: np.ndarray) -> None:
    if len(names) > _MAX_NAMES:
        return
    handles = [Line2D([], [], color=color, marker="o", linestyle="") for color in colors]
    literal_legend(figure, handles, names)
