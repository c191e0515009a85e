"""Embeddings in the Poincaré disk, with their label tree."""

from __future__ import annotations

from typing import Any, cast

import jax
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patches import Circle
from matplotlib.patheffects import withStroke
from matplotlib.transforms import Bbox
from numpy.typing import ArrayLike

from hyperspace_jax.geometry import poincare
from hyperspace_jax.plots import scatter
from hyperspace_jax.plots.canvas import LITERAL, Canvas, class_colors
from hyperspace_jax.plots.nodes import node_midpoints
from hyperspace_jax.trees import LabelTree, layout

_MAX_NAMES = 30
_FARTHEST = 2.2  # The tangent length at which a graph's outermost node is drawn.


def poincare_disk(
    embeddings: ArrayLike, labels: ArrayLike, tree: LabelTree, *, c: float = 1.0, title: str = ""
) -> Figure:
    """Draws embeddings in the disk, with geodesics between the tree's prototypes.

    Of more than two dimensions, the direction is projected onto two principal components, and
    each point keeps its true distance from the origin.

    Args:
        embeddings: `[examples, dim]` tangent vectors. Of more than 10,000, a fixed sample is drawn.
        labels: `[examples]` class indices, or class names.
        tree: The label tree. Colours are its top branches.
        c: The ball's curvature is −c. The ball is drawn with radius 1.
        title: Shown above the plot.

    Returns:
        A Matplotlib figure.

    Examples:
        >>> paths = ["pet/cat", "pet/dog", "wild/owl"]
        >>> tree = hx.LabelTree.from_paths(paths, ["cat", "dog", "owl"])
        >>> points, labels = np.random.default_rng(0).normal(size=(60, 2)), np.arange(60) % 3
        >>> figure = poincare_disk(points, labels, tree)
    """
    v, labels, midpoints = node_midpoints(embeddings, labels, tree, c)
    shown, nodes = scatter.sample(len(v)), list(midpoints)
    points, place = projected(v[shown], midpoints, c)

    depths = layout.layout(tree).depths
    top = next((d for d in range(depths.max()) if (depths == d).sum() > 1), depths.max())
    branches, branch_of = np.unique(layout.groups_at(tree, top), return_inverse=True)
    colors = class_colors(len(branches))
    figure = Canvas(8.5, 6.8)
    axes = figure.add_subplot(aspect="equal", xlim=(-1.03, 1.03), ylim=(-1.03, 1.03))
    axes.add_patch(Circle((0, 0), 1, fill=False, color="0.3"))
    scatter.draw_points(axes, points, colors[branch_of[labels[shown]]])
    axes.add_collection(LineCollection(edges(tree, place), color="0.15", lw=0.7, alpha=0.7))
    x, y = np.transpose(list(place.values()))
    color_of, lineage = dict(zip(branches, colors, strict=True)), layout.layout(tree).ancestors
    faces = [color_of.get(lineage[node, top], "black") for node in nodes]
    sizes = 90 / (1 + depths[nodes]) ** 1.5
    axes.scatter(x, y, s=sizes, c=faces, edgecolors="black", linewidths=0.6, zorder=3)
    named = sorted(nodes, key=lambda node: depths[node]) if len(nodes) <= _MAX_NAMES else [0]
    scatter.draw_legend(figure, [tree.names[node] for node in branches], colors)
    how = "" if v.shape[1] <= 2 else f"; {v.shape[1]} dimensions, directions projected"
    axes.set(xticks=[], yticks=[], frame_on=False, xlabel=f"Curvature −{c:.3g}{how}")
    axes.set_title(title, **LITERAL)
    name_nodes(axes, [(tree.names[node], place[node]) for node in named])
    return figure


def projected(
    tangents: np.ndarray, midpoints: dict[int, np.ndarray], c: float
) -> tuple[np.ndarray, dict[int, np.ndarray]]:
    """The points in the unit disk, and each node's place there."""
    flat = scatter.keeping_norms(np.vstack([tangents, *midpoints.values()]))
    disk = np.asarray(poincare.expmap0(np.sqrt(c) * flat))
    return disk[: len(tangents)], dict(zip(midpoints, disk[len(tangents) :], strict=True))


def edges(tree: LabelTree, place: dict[int, np.ndarray]) -> list[np.ndarray]:
    """`[points, 2]` along the geodesic from each node's parent."""
    ends = [(place[tree.parents[node]], place[node]) for node in place if node]
    return list(np.asarray(_geodesics(*np.swapaxes(ends, 0, 1)))) if ends else []


def of_graph(
    embeddings: np.ndarray, pairs: np.ndarray, metric: str
) -> tuple[np.ndarray, np.ndarray, str]:
    """The nodes' places in the unit disk, the `[pairs, points, 2]` edges, and a caption."""
    dim = embeddings.shape[1]
    note = f" Projected from {dim} dimensions." * (dim > 2)
    if metric != "poincare":
        places = scatter.in_plane(embeddings - embeddings.mean(axis=0))
        places /= np.linalg.norm(places, axis=1).max() or 1
        return places, places[pairs], f"Flat space.{note}"
    # At their true distances, nearly all nodes would lie on the rim.
    flat = scatter.keeping_norms(embeddings)
    shrink = max(np.linalg.norm(flat, axis=1).max() / _FARTHEST, 1)
    places = np.asarray(poincare.expmap0(flat / shrink))
    note = f"Distances from the centre are divided by {shrink:.2g}.{note}"
    return places, np.asarray(_geodesics(*places[pairs.T])), note


def name_nodes(axes: Axes, nodes: list[tuple[str, np.ndarray]]) -> None:
    """Writes each name that would not run into an earlier one. The figure must be complete."""
    style: dict[str, Any] = {
        "path_effects": [withStroke(linewidth=2.5, foreground="white")],
        "in_layout": False,
    }
    style |= {"fontsize": "small", "ha": "center", "textcoords": "offset points", **LITERAL}
    texts = [axes.annotate(name, (x, y), (0, 4), **style) for name, (x, y) in nodes]
    cast(Figure, axes.figure).draw_without_rendering()
    taken = list[Bbox]()
    for text in texts:
        if (box := text.get_window_extent().padded(3)).count_overlaps(taken):
            text.remove()
        else:
            taken.append(box)


@jax.jit
def _geodesics(starts: jax.Array, ends: jax.Array) -> jax.Array:
    fractions = np.linspace(0, 1, 24, dtype=np.float32)[:, None]
    return poincare.expmap(starts[:, None], fractions * poincare.logmap(starts, ends)[:, None])
