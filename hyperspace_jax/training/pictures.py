"""The plots that a run leaves behind."""

from collections.abc import Mapping

from hyperspace_jax import metrics, plots
from hyperspace_jax.plots import canvas
from hyperspace_jax.training.folder import RunFolder
from hyperspace_jax.training.outputs import Outcome


def save_plots(outcome: Outcome, folder: RunFolder, results: Mapping[str, float]) -> None:
    settings = outcome.manifest.settings
    method = f"{settings['loss.name']} + {settings['tree_loss.name']}".removesuffix(" + none")
    if outcome.test is not None:
        split, caption = outcome.test, f"test rows, {results['accuracy']:.1%} correct"
    elif outcome.val is not None:
        split, caption = outcome.val, f"validation rows, {results['val/accuracy']:.1%} correct"
    else:
        split, caption = outcome.train, "training rows"
    title = f"{method}: {caption}"
    figures = {
        "curves": plots.training_curves(folder.history(), title=method),
        "embeddings": plots.embeddings(
            split.inputs,
            split.labels,
            proxies=outcome.objective.proxies(),
            class_names=outcome.manifest.classes.names,
            title=title,
        ),
    }
    if judge := outcome.tree_judge:
        points = (judge.tangents(split.inputs), judge.names(split.labels), judge.tree)
        figures |= {
            "poincare_disk": plots.poincare_disk(*points, c=judge.c, title=title),
            "class_distances": plots.class_distances(*points, c=judge.c, title=title),
            "spectrum": plots.spectrum(metrics.spectrum(split.inputs), judge.tree, title=title),
        }
    canvas.save_all(figures.items(), folder.plots_path)
