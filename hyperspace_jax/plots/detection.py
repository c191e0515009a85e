"""How detectors separate in-distribution examples from OOD ones."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from hyperspace_jax import metrics
from hyperspace_jax.errors import require
from hyperspace_jax.metrics import checks
from hyperspace_jax.metrics.detection import as_one_list
from hyperspace_jax.ood import Detector
from hyperspace_jax.ood.hypercones import OUTSIDE
from hyperspace_jax.plots import scatter
from hyperspace_jax.plots.canvas import LITERAL, Canvas, class_colors, literal_legend

_GRID = 400


def score_histograms(
    id_scores: ArrayLike,
    ood_scores: Mapping[str, ArrayLike],
    *,
    threshold: float | None = None,
    title: str = "",
) -> Figure:
    """Draws one detector's scores of in-distribution examples, and of each named OOD set.

    The most extreme scores, and those of examples in no cone, are gathered in the outer bins.

    Args:
        id_scores: `[examples]` scores of in-distribution examples.
        ood_scores: `[examples]` scores, by the name of their OOD set.
        threshold: It is drawn as a line.
        title: Shown above the plot.

    Returns:
        A Matplotlib figure.

    Examples:
        >>> figure = score_histograms([0.1, 0.4], {"noise": [0.3, 0.9]}, threshold=0.5)
    """
    sets = [("in-distribution", id_scores), *ood_scores.items()]
    scores = [np.asarray(values, float) for _, values in sets]
    ends = [np.quantile(s[s < OUTSIDE], [0.002, 0.99]) for s in scores if (s < OUTSIDE).any()]
    bins = np.histogram_bin_edges(np.ravel(ends), int(np.clip(2 * len(scores[0]) ** 0.5, 10, 60)))
    figure = Canvas(8.5, 4.2)
    axes = figure.add_subplot(xlabel="OOD score", ylabel="Fraction of the set")
    handles: list = []
    for at, values in enumerate(scores):
        heights = np.histogram(np.clip(values, bins[0], bins[-1]), bins)[0] / max(len(values), 1)
        handles.append(axes.stairs(heights, bins, fill=not at, alpha=1 if at else 0.45, lw=1.5))
    names = [name for name, _ in sets]
    if threshold is not None:
        handles.append(axes.axvline(min(threshold, bins[-1]), color="black", ls="--", lw=1))
        names.append("threshold")
    literal_legend(figure, handles, names)
    axes.set_title(title, **LITERAL)
    return figure


def roc_curves(scores: Mapping[str, tuple[ArrayLike, ArrayLike]], *, title: str = "") -> Figure:
    """Draws a curve for each name's `(in-distribution, OOD)` scores, with the best listed first.

    Args:
        scores: By name, the in-distribution and the OOD scores, each `[examples]`.
        title: Shown above the plot.

    Returns:
        A Matplotlib figure.

    Examples:
        >>> figure = roc_curves({"knn": ([0.1, 0.4], [0.3, 0.9])})
    """
    from sklearn.metrics import roc_curve  # Takes a second to import.

    areas = {name: metrics.auroc(*pair) for name, pair in scores.items()}
    ranked = sorted(areas, key=areas.__getitem__, reverse=True)
    figure = Canvas(7.8, 5.4)
    axes = figure.add_subplot(
        aspect="equal",
        xlabel="Fraction of in-distribution examples flagged",
        ylabel="Fraction of OOD examples flagged",
    )
    axes.plot([0, 1], [0, 1], color="0.8", lw=0.8)
    handles = []
    for at, name in enumerate(ranked):
        false, true, _ = roc_curve(*as_one_list(*scores[name], "ood"))
        handles += axes.plot(
            false, true, color=f"C{at % 10}", ls=("-", ":", "--")[at // 10 % 3], lw=1.3
        )
    names = [f"{name}  {areas[name]:.1%}" for name in ranked]
    literal_legend(figure, handles, names, title="AUROC")
    axes.set_title(title, **LITERAL)
    return figure


def detector_contour(
    detector: Detector,
    embeddings: ArrayLike,
    labels: ArrayLike,
    *,
    ood_embeddings: ArrayLike | None = None,
    title: str = "",
) -> Figure:
    """Shades the region that a calibrated detector of 2-D embeddings accepts.

    For `hac`, that is the union of its hypercones, scaled by the threshold.

    Args:
        detector: Fitted on two dimensions.
        embeddings: `[examples, 2]` in-distribution embeddings.
        labels: `[examples]` of any type, for their colours.
        ood_embeddings: `[examples, 2]`, drawn as crosses.
        title: Shown above the plot.

    Returns:
        A Matplotlib figure.

    Examples:
        >>> points, labels = np.random.default_rng(0).normal(size=(60, 2)), np.arange(60) % 3
        >>> detector = hx.ood.fit("ssd", points[:30], calibration=points[30:])
        >>> figure = detector_contour(detector, points, labels)
    """
    require(detector.dim == 2, "The detector's width", detector.dim, "2 to be drawn")
    embeddings, labels = checks.labelled(embeddings, labels, "embeddings", any_spelling=True)
    others = embeddings[:0] if ood_embeddings is None else np.asarray(ood_embeddings, float)
    both = np.concatenate([embeddings, others])
    margin = 0.15 * np.ptp(both, axis=0).max() or 1
    xs, ys = np.linspace(both.min(axis=0) - margin, both.max(axis=0) + margin, _GRID).T
    grid = np.stack(np.meshgrid(xs, ys), axis=-1)
    accepted = ~detector.is_ood(grid.reshape(-1, 2)).reshape(_GRID, _GRID)

    figure = Canvas(7.5, 6.5)
    axes = figure.add_subplot(aspect="equal", xlabel="Shaded: accepted. Crosses: OOD examples.")
    axes.contourf(xs, ys, accepted, [0.5, 1.5], colors="0.88")
    if 0 < accepted.mean() < 1:
        axes.contour(xs, ys, accepted, [0.5], colors="0.35", linewidths=0.7)
    names, indices = np.unique(labels, return_inverse=True)
    colors, shown = class_colors(len(names)), scatter.sample(len(embeddings))
    scatter.draw_points(axes, embeddings[shown], colors[indices[shown]])
    x, y = others[scatter.sample(len(others))].T
    axes.scatter(x, y, c="black", marker="x", s=12, linewidths=0.7)
    scatter.draw_legend(figure, [str(name) for name in names], colors)
    axes.set_title(title, **LITERAL)
    return figure


def hac_sensitivity(aurocs: Mapping[tuple[int, float], float], *, title: str = "") -> Figure:
    """Draws AUROC against k, a line per height rule, from a dict keyed by `(k, deviations)`.

    Args:
        aurocs: AUROCs by `(k, deviations)`.
        title: Shown above the plot.

    Returns:
        A Matplotlib figure.

    Examples:
        >>> figure = hac_sensitivity({(10, 2.0): 0.81, (100, 2.0): 0.86})
    """
    figure = Canvas(6.5, 4.2)
    axes = figure.add_subplot(xscale="log", xlabel="k", ylabel="AUROC")
    for rule in sorted({deviations for _, deviations in aurocs}):
        ks = sorted(k for k, deviations in aurocs if deviations == rule)
        axes.plot(ks, [aurocs[k, rule] for k in ks], marker="o", label=f"mean + {rule:g} σ")
    ks = sorted({k for k, _ in aurocs})
    axes.set_xticks(ks, map(str, ks))
    axes.minorticks_off()
    axes.legend(title="Height", frameon=False)
    axes.grid(alpha=0.3)
    axes.set_title(title, **LITERAL)
    return figure
