"""The figures and plots that a run leaves behind."""

from collections.abc import Mapping

from hyperspace_jax import plots
from hyperspace_jax.data.dataset import Dataset
from hyperspace_jax.io import files
from hyperspace_jax.plots import canvas
from hyperspace_jax.training.folder import RunFolder
from hyperspace_jax.training.learner import Inference, Learner

VALIDATION = "val/"


def validate(learner: Learner, dataset: Dataset, inference: Inference) -> dict[str, float]:
    figures = {} if dataset.val is None else inference.figures(learner, dataset.val)
    return {VALIDATION + name: value for name, value in figures.items()}


def evaluate(learner: Learner, dataset: Dataset, inference: Inference) -> dict[str, float]:
    """The content of `results.json`: test figures under plain names, then validation figures."""
    figures = {} if dataset.test is None else inference.figures(learner, dataset.test)
    return figures | validate(learner, dataset, inference)


def for_steering(results: Mapping[str, float]) -> dict[str, float]:
    """The validation figures under their plain names. Test rows steer nothing."""
    return {
        name.removeprefix(VALIDATION): value
        for name, value in results.items()
        if name.startswith(VALIDATION)
    }


def save_plots(
    learner: Learner,
    dataset: Dataset,
    inference: Inference,
    folder: RunFolder,
    results: Mapping[str, float],
) -> None:
    method = folder.manifest().settings["loss.name"]
    if dataset.test is not None:
        split, caption = dataset.test, f"test rows, {results['accuracy']:.1%} correct"
    elif dataset.val is not None:
        split, caption = dataset.val, f"validation rows, {results['val/accuracy']:.1%} correct"
    else:
        split, caption = dataset.train, "training rows"
    figures = {
        "curves": plots.training_curves(folder.history(), title=method),
        "embeddings": plots.embeddings(
            inference.embed(learner.encoder, split.inputs),
            split.labels,
            proxies=learner.objective.proxies(),
            class_names=dataset.classes.names,
            title=f"{method}: {caption}",
        ),
    }
    files.make_folder(folder.plots_path)
    for name, figure in figures.items():
        canvas.save(figure, folder.plots_path / f"{name}.png")
