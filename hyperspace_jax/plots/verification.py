"""How many true matches are accepted, against how many false ones."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from hyperspace_jax.metrics.checks import aligned
from hyperspace_jax.plots.canvas import LITERAL, Canvas, literal_legend


def verification_roc(
    scored: Mapping[str, tuple[ArrayLike, ArrayLike]], *, title: str = ""
) -> Figure:
    """Draws TAR against FAR, on a log scale, for each name's `(scores, linked)`.

    Args:
        scored: By name, the `[pairs]` scores, and whether each pair shows one person.
        title: Shown above the plot.

    Returns:
        A Matplotlib figure.

    Examples:
        >>> figure = verification_roc({"lfw": ([0.9, 0.2, 0.7, 0.4], [1, 0, 1, 0])})
    """
    from sklearn.metrics import roc_curve  # Takes a second to import.

    figure = Canvas(7.5, 4.6)
    axes = figure.add_subplot(
        xscale="log", xlabel="False accept rate (FAR)", ylabel="True accept rate (TAR)"
    )
    handles, least = [], 0.1
    for pair in scored.values():
        scores, same = aligned(*pair)
        false, true, _ = roc_curve(same, scores)
        least = min(least, 1 / max(int(np.sum(same == 0)), 1))
        handles += axes.step(np.maximum(false, 1e-12), true, where="post")
    axes.set(xlim=(least, 1), ylim=(0, 1.02))
    axes.grid(alpha=0.3)
    literal_legend(figure, handles, list(scored))
    axes.set_title(title, **LITERAL)
    return figure
