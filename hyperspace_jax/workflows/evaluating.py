"""`evaluate`: evaluates embeddings from any framework."""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hyperspace_jax.data import arrays, holding_out, loading, opening, sources
from hyperspace_jax.data.dataset import Dataset, filled
from hyperspace_jax.errors import UserError, require
from hyperspace_jax.evaluation import detectors, evaluator, summary
from hyperspace_jax.evaluation.classification import Classification
from hyperspace_jax.evaluation.detection import Detection
from hyperspace_jax.evaluation.evaluator import DISTANCES, EvalContext, Evaluator
from hyperspace_jax.evaluation.functions import Function
from hyperspace_jax.evaluation.hierarchy import Hierarchy
from hyperspace_jax.evaluation.registry import EVALUATORS, build
from hyperspace_jax.geometry.spaces import HYPERBOLIC
from hyperspace_jax.io import files, outputs
from hyperspace_jax.registry import values
from hyperspace_jax.registry.limits import Positive
from hyperspace_jax.tables.column_spec import ColumnSpec
from hyperspace_jax.trees.ball import Ball
from hyperspace_jax.workflows import reports, text_embedding

_TEST_FRACTION = 0.2
_KEEP = 0.95
_OF_LABELS = ("probes", "retrieval", "kmeans")
_DETECTORS = ("hac", "knn", "mahalanobis", "ssd")


def evaluate(
    data: loading.Data,
    labels: ArrayLike | None = None,
    *,
    tree: loading.Tree | None = None,
    metric: str = "cosine",
    curvature: float | None = None,
    extra: Sequence[str] = (),
    out: files.PathLike | None = None,
    encoder: str | None = None,
    label_column: str | None = None,
    id_column: str | None = None,
    input_column: str | None = None,
    ignore_columns: Sequence[str] = (),
    empty_cells: str | None = None,
) -> dict[str, float]:
    """Evaluates embeddings by probes, retrieval, clustering, a tree and detectors, as inputs allow.

    The evaluated examples are `x_test`, or else `x_val`, or else a fixed fifth of each class.
    Probes and detectors learn from the training examples. Retrieval searches any `x_gallery`. With
    none, it is within the evaluated examples if they were given apart, and otherwise within all.

    Args:
        data: `[examples, dim]` embeddings, a data frame, a file, or a dict of arrays named as in an
            `.npz` file. Any `x_ood_NAME` there is an OOD set.
        labels: `[examples]`, of any type, if the data has none of its own.
        tree: A label tree to evaluate against: a file, a shipped tree's name, or a `LabelTree`.
        metric: "cosine", "euclidean", "poincare" or "lorentz", for searches and clustering. The
            last takes the embeddings as tangent vectors.
        curvature: c, for the last two. By default it follows the embeddings' lengths.
        extra: Further evaluators, by the names that `register_evaluator` gave them.
        out: Gets `results.json`, `plots/` and `report.html`. By default nothing is written.
        encoder: The sentence encoder that embeds any text. By default it is all-MiniLM-L6-v2.
        label_column: A table's column of labels, if it is not `label`.
        id_column: A table's column of example ids, if that is not plain from its name.
        input_column: A table's column of texts, if it is not `text`.
        ignore_columns: A table's columns that are not features.
        empty_cells: "drop" leaves out a table's rows that have any, and "fill" gives each the
            training rows' mean. By default they are refused.

    Returns:
        The metrics by name. A notebook shows them as a table.

    Examples:
        >>> examples = [[1, 0], [1, 0.1], [1, 0.2], [0, 1], [0.1, 1], [0.2, 1]]
        >>> evaluate(examples, list("aaabbb"))["recall@1"]
        1.0
    """
    require(metric in DISTANCES, "metric", metric, "cosine, euclidean or poincare")
    curvature = values.coerce("curvature", curvature, Positive | None)
    require(not curvature or metric in HYPERBOLIC, "metric", metric, "poincare with a curvature")
    column_spec = ColumnSpec.given(
        label_column, id_column, ignore_columns, empty_cells, input_column
    )
    whole = _read(data, labels, column_spec, encoder, not extra)
    dataset = filled(_with_test_split(whole))
    whole = filled(whole, dataset.means)
    context = EvalContext(dataset, metric=metric, curvature=curvature, reports_validation=False)
    context.whole = whole.test or whole.val or whole.train
    if len(marked := whole.trained_on.inherited) and context.whole is whole.train:
        context.whole = whole.train.take(~np.isin(whole.train.hashes, marked))
    loaded, chosen = (
        loading.load_tree(tree, dataset.classes),
        list[Evaluator]([Classification()]),
    )
    if len(dataset.classes) > 1:
        chosen += [EVALUATORS.built_in[name]() for name in _OF_LABELS]
        chosen += [Hierarchy(loaded, Ball())] if loaded else []
    further = values.coerce("extra", extra, tuple[str, ...])
    chosen += [build(EVALUATORS.choose(spec), spec) for spec in further if spec not in _OF_LABELS]
    for function in (each for each in chosen if isinstance(each, Function)):
        function.require(reason="bare embeddings come with no classifier")
    if out is not None:
        of_tree = loaded and hashlib.sha256(repr(dataclasses.astuple(loaded)).encode()).hexdigest()
        asked: dict[str, Any] = {"data": whole.fingerprint(), "tree": of_tree, "metric": metric}
        asked |= {"curvature": curvature} if curvature else {}
        context.out = outputs.claimed(out, "evaluation", asked)
    results = evaluator.evaluate(context, [*chosen, _quick_detectors(dataset)])
    if out is not None:
        reports.report(out)
    return summary.Results(results)


def _read(
    data: loading.Data,
    labels: ArrayLike | None,
    column_spec: ColumnSpec,
    encoder: str | None,
    needs_labels: bool,
) -> Dataset:
    if sources.is_named(data) and sources.is_tfds(str(data)):
        raise UserError(f"There is no file or run folder {data}. Check the path.")
    given, source = loading.read_arrays(data, column_spec, needs_labels=False)
    given = text_embedding.embedded(given, encoder, source)
    if labels is not None:
        if "y_train" in given:
            raise UserError(f"{source} has labels of its own. Leave labels out.")
        given = {**given, "y_train": labels}
    if "x_train" not in given and "x_gallery" in given:  # The probes learn from the gallery.
        given = {n.replace("_gallery", "_train"): part for n, part in given.items()} | dict(given)
    elif "x_train" not in given:  # Test examples alone are one table.
        given = {name.replace("_test", "_train"): part for name, part in given.items()}
    is_images = opening.has_images(given)
    if not is_images:
        classes = arrays.classes_in(given, arrays.LABELS, source)
        dataset = arrays.build_dataset(given, source, needs_labels=False, classes=classes)
        dataset = holding_out.without_repeats(dataset, dataset.trained_on.inherited)
    if is_images or len(dataset.input_shape) > 1:
        raise UserError(
            f"{source} holds images, not embeddings. Make those with `hyperspace embed`."
        )
    tested = dataset.test or dataset.val or dataset.train
    if needs_labels and not (tested.is_labelled and len(classes) > 1) and not dataset.ood_sets:
        raise UserError(
            f"{source} has neither labels of two classes on its evaluated examples nor an "
            "x_ood_NAME array. Add a label column (--label-column names another), or y_train and "
            "any y_test."
        )
    return dataset


def _with_test_split(dataset: Dataset) -> Dataset:
    if dataset.test:
        return dataset
    if dataset.val:
        return dataclasses.replace(dataset, val=None, test=dataset.val)
    if not (parted := holding_out.with_held_out(dataset, "test", _TEST_FRACTION, seed=0)).test:
        raise UserError(
            f"The data has {len(dataset.train)} examples in {len(dataset.classes)} classes, too "
            "few to hold any out. Check that the labels are classes, and give several of each."
        )
    return parted


def _quick_detectors(dataset: Dataset) -> Detection:
    """The quick detectors that suit these examples and labels."""
    specs: dict[str, str] = {}
    for name in _DETECTORS if dataset.ood_sets else ():
        with contextlib.suppress(UserError), warnings.catch_warnings(action="ignore"):
            specs |= detectors.plan([name], dataset, *dataset.input_shape, keep=_KEEP).specs
    return Detection(detectors.Plan(specs, needs_head=False, keep=_KEEP), saves=False)
