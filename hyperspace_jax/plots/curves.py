"""Loss and validation accuracy over a run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from hyperspace_jax.plots.canvas import LITERAL, Canvas, class_colors, literal_legend

History = Sequence[Mapping[str, float]]


def training_curves(history: History, *, title: str = "") -> Figure:
    """Draws the training loss and, where it was measured, validation accuracy or retrieval.

    Args:
        history: The records of `metrics.jsonl`, as `Run.history` gives them.
        title: Shown above the plot.

    Returns:
        A Matplotlib figure.

    Examples:
        >>> figure = training_curves([{"step": n, "epoch": n, "loss": 1 / n} for n in (1, 2)])
    """
    before = [record for record in history if "pretraining" in record]
    history = [record for record in history if "pretraining" not in record]
    names = dict.fromkeys(name for record in history for name in record)
    losses = [name for name in names if name.startswith(("loss", "val/loss"))]
    accuracies = [
        n for n in names if n.startswith("val/") and "accuracy" in n and "balanced" not in n
    ]
    kind = "accuracy" if accuracies else "retrieval"
    accuracies = accuracies or [name for name in ("val/recall@1", "val/map@r") if name in names]
    count = 1 + bool(before) + bool(accuracies)
    figure = Canvas(5 * count, 3.8)
    panels = iter(figure.subplots(1, count, squeeze=False)[0])
    if before:
        _draw(next(panels), before, ["loss"], "step", "Pretraining loss")
    _draw(next(panels), history, losses, "epoch", "Training loss")
    if accuracies:
        _draw(axes := next(panels), history, accuracies, "epoch", f"Validation {kind}")
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    figure.suptitle(title, **LITERAL)
    return figure


def compared(histories: Mapping[str, History]) -> Canvas:
    """Draws several runs' curves over each other. The legend names up to 20."""
    labels = {
        "loss": "Training loss",
        "val/accuracy": "Validation accuracy",
        "val/map@r": "Validation MAP@R",
    }
    known = {name for history in histories.values() for record in history for name in record}
    names = [name for name in labels if name in known] or ["loss"]
    named = len(histories) if len(histories) <= 20 else 0
    figure = Canvas(5 * len(names), 3.8 + 0.22 * named)
    colors = class_colors(len(histories))
    for axes, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
        lines = []
        for history, color in zip(histories.values(), colors, strict=True):
            kept = [record for record in history if name in record and "pretraining" not in record]
            points = [record["epoch"] for record in kept], [record[name] for record in kept]
            lines += axes.plot(*points, color=color, marker="." if len(kept) < 30 else "")
        axes.set(xlabel="Epoch", ylabel=labels[name])
        axes.grid(alpha=0.3)
        if name != "loss":
            axes.yaxis.set_major_formatter(PercentFormatter(1))
    if named:
        literal_legend(figure, lines, list(histories), loc="outside lower center")
    return figure


def _draw(axes: Axes, history: History, names: Sequence[str], clock: str, label: str) -> None:
    for name in names:
        points = [(record[clock], record[name]) for record in history if name in record]
        marker = "." if len(points) < 30 else ""
        axes.plot(*zip(*points, strict=True), marker=marker, label=name)
    axes.set(xlabel=clock.capitalize(), ylabel=label)
    axes.grid(alpha=0.3)
    if len(names) > 1:
        for text in axes.legend(frameon=False).get_texts():
            text.set(**LITERAL)
