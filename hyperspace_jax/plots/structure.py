"""Whether an embedding has a tree's structure: its class distances, and its spectrum."""

from __future__ import annotations

import jax
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from hyperspace_jax import metrics
from hyperspace_jax.geometry import poincare
from hyperspace_jax.losses.prototypes import tree_distances
from hyperspace_jax.plots.canvas import LITERAL, Canvas, legible
from hyperspace_jax.plots.nodes import node_midpoints
from hyperspace_jax.trees import LabelTree, layout

_MAX_CLASSES = 500
_MAX_NAMES = 30


def class_distances(
    embeddings: ArrayLike, labels: ArrayLike, tree: LabelTree, *, c: float = 1.0, title: str = ""
) -> Figure:
    """Draws the classes' tree distances beside the Poincaré distances of their prototypes.

    Classes stand in the tree's order; of more than 500, an even sample does.

    Args:
        embeddings: `[examples, dim]` tangent vectors.
        labels: `[examples]` class indices, or class names.
        tree: The label tree.
        c: The ball's curvature is −c.
        title: Shown above the plot.

    Returns:
        A Matplotlib figure.

    Examples:
        >>> paths = ["pet/cat", "pet/dog", "wild/owl"]
        >>> tree = hx.LabelTree.from_paths(paths, ["cat", "dog", "owl"])
        >>> points, labels = np.random.default_rng(0).normal(size=(60, 2)), np.arange(60) % 3
        >>> figure = class_distances(points, labels, tree)
    """
    _, _, midpoints = node_midpoints(embeddings, labels, tree, c)
    lineage = layout.layout(tree).ancestors
    nodes = sorted(set(tree.class_nodes) & set(midpoints), key=lambda n: lineage[n].tolist())
    nodes = nodes[:: -(-len(nodes) // _MAX_CLASSES)]
    points, indices = np.array([midpoints[node] for node in nodes]), np.array(nodes)
    matrices = {
        "In the tree": jax.jit(tree_distances, static_argnums=3)(tree, indices, indices, "float32"),
        "In the Poincaré ball": jax.jit(poincare.pairwise_distance_from_tangents)(
            points, points, c
        ),
    }
    figure = Canvas(11, 5)
    for axes, (name, matrix) in zip(figure.subplots(1, 2), matrices.items(), strict=True):
        # The zeros on the diagonal would take up most of the colour scale.
        image = axes.imshow(
            np.ma.masked_where(np.eye(len(nodes), dtype=bool), matrix), interpolation="nearest"
        )
        figure.colorbar(image, ax=axes, shrink=0.8, label="Distance")
        axes.set_title(name)
        if len(nodes) <= _MAX_NAMES:
            names = [legible(tree.names[node]) for node in nodes]
            axes.set_yticks(range(len(nodes)), names, **LITERAL)
            upright = max(map(len, names)) <= 2
            axes.set_xticks(range(len(nodes)), names, rotation=0 if upright else 90, **LITERAL)
        else:
            axes.set_xlabel("Classes, in the tree's order")
    figure.suptitle(title, **LITERAL)
    return figure


def spectrum(eigenvalues: ArrayLike, tree: LabelTree | None = None, *, title: str = "") -> Figure:
    """Draws the eigenvalues from `metrics.spectrum`, and marks the gaps that a tree predicts.

    Args:
        eigenvalues: From `metrics.spectrum`.
        tree: The label tree.
        title: Shown above the plot.

    Returns:
        A Matplotlib figure.

    Examples:
        >>> figure = spectrum([9.0, 8.0, 2.0, 1.0])
    """
    values = np.asarray(eigenvalues, float)
    figure = Canvas(7, 4.5)
    axes = figure.add_subplot(xlabel="Rank", ylabel="Eigenvalue of Z Zᵀ", yscale="log")
    floor = 1e-9 * values.max(initial=1e-30)
    axes.plot(np.arange(1, len(values) + 1), np.maximum(values, floor), marker=".", lw=0.8)
    gaps = {} if tree is None else metrics.spectrum_gaps(values, tree)
    for depth, (place, ratio) in gaps.items():
        label = f"Depth {depth}: after {place}, a drop of {ratio:.3g} x"
        axes.axvline(place + 0.5, color=f"C{depth}", ls="--", lw=1, label=label)
    if gaps:
        axes.legend(loc="lower left", framealpha=1)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.grid(alpha=0.3)
    axes.set_title(title, **LITERAL)
    return figure
