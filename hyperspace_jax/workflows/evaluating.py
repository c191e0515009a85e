"""`evaluate`: evaluates embeddings from any framework."""

import dataclasses
import hashlib
from collections.abc import Iterator, Mapping

from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from hyperspace_jax import plots
from hyperspace_jax.clustering.assignment import sample
from hyperspace_jax.config import options
from hyperspace_jax.data import arrays, opening, sources
from hyperspace_jax.data.dataset import Dataset, Split, hold_out
from hyperspace_jax.errors import UserError, require
from hyperspace_jax.evaluation import (
    detection,
    detector_plots,
    embeddings,
    outputs,
    pictures,
    summary,
)
from hyperspace_jax.evaluation.hierarchy import TreeJudge
from hyperspace_jax.io import claims, files
from hyperspace_jax.jobs import inputs
from hyperspace_jax.objectives.tree_terms import Ball
from hyperspace_jax.plots import canvas
from hyperspace_jax.tables.tabular import Roles
from hyperspace_jax.workflows import reports

_JUDGED_SHARE = 0.2


def evaluate(
    data: inputs.Data,
    labels: ArrayLike | None = None,
    *,
    tree: inputs.Tree | None = None,
    metric: str = "cosine",
    out: files.PathLike | None = None,
    label_column: str | None = None,
    id_column: str | None = None,
) -> dict[str, float]:
    """Evaluates embeddings by probes, retrieval, clustering, a tree and detectors, as inputs allow.

    The evaluated examples are `x_test`, or else `x_val`, or else a fixed fifth of each class.
    Probes and detectors learn from the training examples. Retrieval is within the evaluated
    examples if they were given apart, and otherwise within all.

    Args:
        data: `[examples, dim]` embeddings, a data frame, a file, or a dict of arrays named as in an
            `.npz` file. Any `x_ood_NAME` there is an OOD set.
        labels: `[examples]`, of any type, if the data has none of its own.
        tree: A label tree to evaluate against: a file, a shipped tree's name, or a `LabelTree`.
        metric: "cosine" or "euclidean", for neighbours, retrieval and clustering.
        out: Gets `results.json`, `plots/` and `report.html`. By default nothing is written.
        label_column: A table's column of labels, if it is not `label`.
        id_column: A table's column of example ids, if that is not plain from its name.

    Returns:
        The metrics by name. A notebook shows them as a table.

    Example:
        >>> examples = [[1, 0], [1, 0.1], [1, 0.2], [0, 1], [0.1, 1], [0.2, 1]]
        >>> evaluate(examples, list("aaabbb"))["recall@1"]
        1.0
    """
    require(metric in ("cosine", "euclidean"), "metric", metric, "cosine or euclidean")
    settings = options.resolve({})
    whole = _read(settings, data, labels, Roles(label_column, id_column))
    dataset = _with_judged_rows(whole)
    train, test = dataset.train, dataset.test
    assert test is not None
    judge = None
    if loaded := inputs.load_tree(settings, dataset.classes, tree):
        few = train.inputs[sample(len(train), outputs.CURVATURE_ROWS, seed=0)]
        ball = Ball(None, settings["tree.typical_norm"], None)
        judge = TreeJudge(loaded, float(ball.curvature_for(few)), None)
    if out is not None:
        of_tree = loaded and hashlib.sha256(repr(dataclasses.astuple(loaded)).encode()).hexdigest()
        asked = {"data": whole.fingerprint(), "tree": of_tree, "metric": metric}
        folder = claims.claimed(out, "evaluation", asked)

    results = summary.Results()
    if test.is_labelled and len(dataset.classes) > 1:
        searched = whole.test or whole.val or whole.train
        results |= embeddings.of_labels(train, test, searched, judge, metric)
    scored = embeddings.detector_scores(dataset)
    results |= detection.figures(scored, on_test_split=True)
    if out is not None:
        canvas.save_all(_pictures(dataset, test, judge, scored), folder / "plots")
        files.write_json(folder / "results.json", results)
        reports.report(folder)
    return results


def _read(
    settings: options.Settings, data: inputs.Data, labels: ArrayLike | None, roles: Roles
) -> Dataset:
    if sources.is_named(data) and sources.is_tfds(str(data)):
        raise UserError(f"There is no file or run folder {data}. Check the path.")
    given, source = inputs.read_arrays(settings, data, needs_labels=False, roles=roles)
    if labels is not None:
        if "y_train" in given:
            raise UserError(f"{source} has labels of its own. Leave labels out.")
        given = {**given, "y_train": labels}
    if "x_train" not in given:  # Test examples alone are one table.
        given = {name.replace("_test", "_train"): part for name, part in given.items()}
    is_images = opening.has_images(given)
    if not is_images:
        classes = arrays.classes_in(given, arrays.LABELS, source)
        dataset = arrays.build_dataset(
            given, source, validation_fraction=0, split_seed=0, needs_labels=False, classes=classes
        )
    if is_images or len(dataset.input_shape) > 1:
        raise UserError(
            f"{source} holds images, not embeddings. Make those with `hyperspace embed`."
        )
    judged = dataset.test or dataset.val or dataset.train
    if not (judged.is_labelled and len(classes) > 1) and not dataset.ood_sets:
        raise UserError(
            f"{source} has neither labels of two classes on its evaluated examples nor an "
            "x_ood_NAME array. Add a label column (--label-column names another), or y_train and "
            "any y_test."
        )
    return dataset


def _with_judged_rows(dataset: Dataset) -> Dataset:
    if dataset.test:
        return dataset
    if dataset.val:
        return dataclasses.replace(dataset, val=None, test=dataset.val)
    rows = dataset.train
    if not (held := hold_out(rows.labels, _JUDGED_SHARE, seed=0)).any():
        raise UserError(
            f"The data has {len(rows)} examples in {len(dataset.classes)} classes, too few to hold "
            "any out. Check that the labels are classes, and give several examples of each."
        )
    return dataclasses.replace(dataset, train=rows.take(~held), test=rows.take(held))


def _pictures(
    dataset: Dataset, test: Split, judge: TreeJudge | None, scored: Mapping[str, detection.Scores]
) -> Iterator[tuple[str, Figure]]:
    title, points = f"{len(test):,} evaluated examples", (test.inputs, test.labels)
    if test.is_labelled:
        yield (
            "embeddings",
            plots.embeddings(*points, class_names=dataset.classes.names, title=title),
        )
        yield "similarities", plots.similarities(*points, title=title)
    if judge:
        yield from pictures.of_tree(judge, test, title)
    yield from detector_plots.draw(scored, dataset, None)
