"""Loss and validation accuracy over a run."""

from collections.abc import Mapping, Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from hyperspace_jax.plots.canvas import LITERAL, Canvas

History = Sequence[Mapping[str, float]]


def training_curves(history: History, *, title: str = "") -> Figure:
    """Draws the training loss and, where it was measured, validation accuracy.

    Args:
        history: The records of `metrics.jsonl`, as `Run.history` gives them.
        title: Shown above the plot.
    """
    names = dict.fromkeys(name for record in history for name in record)
    losses = [name for name in names if name.startswith("loss")]
    accuracies = [name for name in names if name.startswith("val/") and "accuracy" in name]
    panels = 2 if accuracies else 1
    figure = Canvas(5 * panels, 3.8)
    _draw(figure.add_subplot(1, panels, 1, ylabel="Training loss"), history, losses)
    if accuracies:
        axes = figure.add_subplot(1, 2, 2, ylabel="Validation accuracy")
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        _draw(axes, history, accuracies)
    figure.suptitle(title, **LITERAL)
    return figure


def _draw(axes: Axes, history: History, names: Sequence[str]) -> None:
    for name in names:
        points = [(record["epoch"], record[name]) for record in history if name in record]
        marker = "." if len(points) < 30 else ""
        axes.plot(*zip(*points, strict=True), marker=marker, label=name.removeprefix("val/"))
    axes.set_xlabel("Epoch")
    axes.grid(alpha=0.3)
    if len(names) > 1:
        for text in axes.legend(frameon=False).get_texts():
            text.set(**LITERAL)
