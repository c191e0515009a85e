"""`hyperspace neighbors`: the nearest examples of a file, to its own or to another's."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from hyperspace_jax.data import arrays, opening, sources, texts
from hyperspace_jax.data.dataset import Dataset, Split, filled
from hyperspace_jax.errors import UserError, require
from hyperspace_jax.evaluation.evaluator import EvalContext
from hyperspace_jax.geometry import neighbors
from hyperspace_jax.io import files
from hyperspace_jax.models.backbone import Backbone
from hyperspace_jax.runs.run import Run
from hyperspace_jax.tables.column_spec import DEFAULT_COLUMNS, ColumnSpec
from hyperspace_jax.workflows.applying import new_file, write_rows


def list_neighbors(
    data: str,
    queries: str | None,
    model: Run | Backbone | None,
    out: files.PathLike,
    *,
    k: int,
    metric: str | None,
    column_spec: ColumnSpec,
) -> str:
    """Writes a line for each query and neighbour, and returns the report to print."""
    path = new_file(out, ".csv")
    column_spec = column_spec.after(model._network.reader.column_spec) if model else column_spec
    stored = asked = _read(data, "train", model, column_spec)
    if queries:
        if not model:
            column_spec = dataclasses.replace(
                column_spec, features=stored.feature_names, means=stored.means
            )
        asked = _read(queries, "test", model, DEFAULT_COLUMNS.after(column_spec))
    most = len(stored.train) - (not queries)
    require(0 < k <= most, "--k", k, f"from 1 to the {most} examples that can be neighbours")

    context = EvalContext(stored, model._network if model else None, **_distances(model, metric))
    points = context.train.inputs
    searched = (EvalContext(asked, context.network).train.inputs, points) if queries else (points,)
    distances, indices = neighbors.nearest(*searched, k=k, **context.distance)
    each, found = (
        _repeated(asked, np.arange(len(indices)).repeat(k)),
        _repeated(stored, indices.ravel()),
    )
    columns: dict[str, Sequence[object]] = _labels(asked, each, "label")
    columns["rank"] = [*range(1, k + 1)] * len(indices)
    for name, values in (("neighbor_id", found.ids), ("neighbor_row", found.rows)):
        columns |= {} if values is None else {name: values.tolist()}
    columns |= _labels(stored, found, "neighbor_label")
    columns["distance"] = list(distances.ravel())
    carried = {f"neighbor_{name}": cells for name, cells in found.carried.items()}
    write_rows(path, dataclasses.replace(each, carried={**each.carried, **carried}), columns)
    return f"Saved {k} neighbours each of {len(indices)} examples, by {context.metric}, as {path}."


def _read(name: str, split: str, model: Run | Backbone | None, column_spec: ColumnSpec) -> Dataset:
    """Reads a source's only examples, or else those of `split`, as training examples."""
    given = sources.read_source(name, needs_labels=False, column_spec=column_spec)
    if not (chosen := next((s for s in (split, "train", "test") if f"x_{s}" in given), None)):
        raise UserError(f"{name} has neither x_train nor x_test. Save its examples as one of them.")
    kinds = ("x_", "y_", "id_", "row_", "carried_", "trained_")
    kept = {n: part for n, part in given.items() if not n.startswith(kinds)}
    kept |= {f"{k}train": given[k + chosen] for k in kinds if k + chosen in given}
    classes = arrays.classes_in(given, arrays.LABELS, name)
    if model:
        kept = model._network.reader.opened(kept, source=name)
        kept["x_train"] = model._network.reader.centred(kept["x_train"], name)
    elif opening.has_images(kept) or texts.has_texts(kept) or np.ndim(kept["x_train"]) > 2:
        kind = "text" if texts.has_texts(kept) else "images"
        raise UserError(f"{name} holds {kind}, not embeddings. Pass --run to embed them.")
    options: dict[str, Any] = {"needs_labels": False, "is_settled": bool(model)}
    integers = bool(model and model._network.reader.integers)
    return filled(arrays.build_dataset(kept, name, classes=classes, integers=integers, **options))


def _distances(model: Run | Backbone | None, metric: str | None) -> dict[str, Any]:
    own: dict[str, Any] = {"metric": "cosine"}
    if isinstance(model, Run):
        own = model._distances
    return own | {"metric": metric or own["metric"]}


def _repeated(dataset: Dataset, indices: np.ndarray) -> Split:
    """All but the inputs of these examples."""
    return dataclasses.replace(dataset.train, inputs=dataset.train.labels).take(indices)


def _labels(dataset: Dataset, split: Split, column: str) -> dict[str, Sequence[object]]:
    names = dataset.classes.names
    return {column: [names[at] for at in split.labels]} if split.is_labelled else {}
