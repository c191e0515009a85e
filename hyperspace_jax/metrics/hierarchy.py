"""How well predictions and embeddings follow a label tree."""

from __future__ import annotations

import jax
import numpy as np
from numpy.typing import ArrayLike

from hyperspace_jax import losses
from hyperspace_jax.errors import UserError, require
from hyperspace_jax.geometry import spaces
from hyperspace_jax.metrics import checks
from hyperspace_jax.trees import LabelTree, layout

_hyp_cpcc = jax.jit(losses.hyp_cpcc, static_argnames="leaves_only")
_l2_cpcc = jax.jit(losses.l2_cpcc, static_argnames="leaves_only")


def coarse_accuracy(
    predicted: ArrayLike, labels: ArrayLike, tree: LabelTree, *, depth: int | None = None
) -> float:
    """The fraction of predictions that fall in the true class's group.

    Args:
        predicted: `[examples]` class indices, or class names.
        labels: The same for the true classes.
        tree: The label tree.
        depth: The groups are the nodes this many edges below the root; a class that lies higher
            is its own group. By default a class's group is its parent, unless that is the root.

    Returns:
        A fraction from 0 to 1.

    Examples:
        >>> tree = LabelTree.from_paths(["pet/cat", "pet/dog", "wild/owl"], ["cat", "dog", "owl"])
        >>> coarse_accuracy(["dog", "dog"], ["cat", "owl"], tree)
        0.5
    """
    require(depth is None or depth >= 0, "depth", depth, "at least 0")
    predicted = checks.class_indices(predicted, tree, "predicted")
    labels = checks.class_indices(labels, tree, "labels")
    if len(predicted) != len(labels):
        raise UserError(f"There are {len(predicted)} predictions for {len(labels)} labels.")
    groups = layout.parent_groups(tree) if depth is None else layout.groups_at(tree, depth)
    return float(np.mean(groups[predicted] == groups[labels]))


def cpcc(
    embeddings: ArrayLike,
    labels: ArrayLike,
    tree: LabelTree,
    *,
    metric: str,
    c: float | None = None,
    max_norm: float | None = None,
    leaves_only: bool = False,
) -> float:
    """The correlation between tree distance and the distance of prototypes; 0 if undefined.

    It is 1 − `losses.hyp_cpcc` of all examples for the metric "poincare", and 1 − `losses.l2_cpcc`
    for "euclidean", which takes no notice of `c` and `max_norm`. Labels may be class names.

    Args:
        embeddings: `[examples, dim]`.
        labels: `[examples]` class indices, or class names.
        tree: The label tree.
        metric: "poincare", "lorentz" or "euclidean".
        c: The ball has the curvature −c. By default it is `poincare.curvature_for` the embeddings.
        max_norm: Shortens longer tangent vectors to this.
        leaves_only: Whether only the classes' own nodes count, and none above them.

    Returns:
        A correlation from −1 to 1.

    Examples:
        >>> paths = ["pet/cat", "pet/dog", "wild/owl"]
        >>> tree = hx.LabelTree.from_paths(paths, ["cat", "dog", "owl"])
        >>> points = np.array([[1.0, 0.3], [1.0, -0.3], [-1.0, 0.0]])
        >>> round(cpcc(points, [0, 1, 2], tree, metric="euclidean", leaves_only=True), 4)
        1.0
    """
    spaces.checked_metric(metric, (*spaces.HYPERBOLIC, "euclidean"))
    x, labels = checks.labelled(embeddings, labels, "embeddings", any_spelling=True)
    labels = checks.class_indices(labels, tree, "labels")
    if metric == "euclidean":
        return 1 - float(_l2_cpcc(x, labels, tree, leaves_only=leaves_only))
    c = checks.curvature(c and spaces.in_ball(c, metric), x)
    return 1 - float(_hyp_cpcc(x, labels, tree, c=c, max_norm=max_norm, leaves_only=leaves_only))
