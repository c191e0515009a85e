"""How sure a classifier is, and how tight its classes are."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from hyperspace_jax import metrics
from hyperspace_jax.metrics.calibration import binned
from hyperspace_jax.plots import scatter
from hyperspace_jax.plots.canvas import LITERAL, Canvas, literal_legend

_BINS = 15
_SIMILARITY_POINTS = 2000


def reliability(
    confidences: Mapping[str, ArrayLike], correct: ArrayLike, *, title: str = ""
) -> Figure:
    """Draws accuracy against confidence, in 15 bins. A dot's area shows how full its bin is.

    Args:
        confidences: By name, `[examples]` probabilities of the predicted classes.
        correct: `[examples]`, whether each prediction is right.
        title: Shown above the plot.

    Returns:
        A Matplotlib figure.

    Examples:
        >>> figure = reliability({"Mine": [0.9, 0.6, 0.8]}, [True, False, True])
    """
    figure = Canvas(5.5, 5.5)
    axes = figure.add_subplot(xlabel="Confidence", ylabel="Accuracy", aspect="equal")
    axes.plot([0, 1], [0, 1], color="0.6", linestyle="--", linewidth=1)
    lines, names = [], []
    for name, confidence in confidences.items():
        areas, stated, measured = binned(confidence, correct, _BINS)
        lines += axes.plot(stated, measured, linewidth=1)
        axes.scatter(stated, measured, s=6 + 300 * areas, color=lines[-1].get_color(), alpha=0.7)
        names.append(f"{name}: ECE {metrics.ece(confidence, correct, bins=_BINS):.1%}")
    literal_legend(figure, lines, names, loc="outside lower center")
    axes.grid(alpha=0.3)
    axes.set_title(title, **LITERAL)
    return figure


def similarities(embeddings: ArrayLike, labels: ArrayLike, *, title: str = "") -> Figure:
    """Draws the cosines of pairs within a class, and of pairs between classes.

    Args:
        embeddings: `[examples, dim]`. Of more than 2,000 examples, a fixed sample is drawn.
        labels: `[examples]` of any labels.
        title: Shown above the plot.

    Returns:
        A Matplotlib figure.

    Examples:
        >>> points, labels = np.random.default_rng(0).normal(size=(60, 2)), np.arange(60) % 3
        >>> figure = similarities(points, labels)
    """
    embeddings, labels, _ = scatter.checked(embeddings, labels, None)
    shown = scatter.sample(len(embeddings))[:_SIMILARITY_POINTS]
    unit, (first, second) = scatter.unit(embeddings[shown]), np.triu_indices(len(shown), 1)
    cosines = np.clip((unit @ unit.T)[first, second], -1, 1)
    same = labels[shown][first] == labels[shown][second]
    figure = Canvas(6.5, 4.2)
    axes = figure.add_subplot(xlabel="Cosine", ylabel="Density")
    for name, values in (("Within a class", cosines[same]), ("Between classes", cosines[~same])):
        if len(values):
            density, edges = np.histogram(values, 80, (-1, 1), density=True)
            axes.stairs(
                density, edges, fill=True, alpha=0.6, label=f"{name}: mean {values.mean():.2f}"
            )
    if len(cosines):
        axes.legend(loc="upper left", frameon=False)
    axes.set_title(title, **LITERAL)
    return figure
