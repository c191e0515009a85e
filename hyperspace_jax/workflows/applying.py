"""Applies a run or a backbone to the examples of a file: `hyperspace predict` and `embed`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hyperspace_jax.data import opening, sources
from hyperspace_jax.data.dataset import SPLITS, Split
from hyperspace_jax.data.reader import Reader
from hyperspace_jax.data.trained_on import keys_of
from hyperspace_jax.errors import UserError
from hyperspace_jax.evaluation import confidence
from hyperspace_jax.io import files, formatting
from hyperspace_jax.models import weight_files
from hyperspace_jax.models.backbone import Backbone, load_backbone, logits_of
from hyperspace_jax.ood.detector import needs_network
from hyperspace_jax.runs.run import Run
from hyperspace_jax.tables.column_spec import ColumnSpec
from hyperspace_jax.workflows import embedding_files
from hyperspace_jax.workflows.opening import load_run

Columns = dict[str, Sequence[object]]


def open_model(
    name: str, *, loss: str | None, model: str | None, best: bool, **of_weights: Any
) -> Run | Backbone:
    """A run folder, or else pretrained weights."""
    is_run = (files.any_path(name) / "run.json").exists() or not weight_files.names_weights(name)
    for option in (option for option, value in of_weights.items() if is_run and value is not None):
        flag = option.replace("_", "-")
        raise UserError(f"--{flag} has no effect on a run, which keeps its own. Leave it out.")
    if (loss or model or best) and not is_run:
        raise UserError("--loss, --model and --best have no effect on pretrained weights.")
    return (
        load_run(name, loss=loss, model=model, best=best)
        if is_run
        else load_backbone(name, **of_weights)
    )


def predict_rows(
    model: Run | Backbone,
    data: str,
    out: files.PathLike,
    *,
    array: str | None,
    skip: bool,
    column_spec: ColumnSpec,
) -> str:
    """Writes a table of all that the model says of each example, and returns a report."""
    table = new_file(out, ".csv")
    examples = read_rows(model._network.reader, data, array, skip=skip, column_spec=column_spec)
    inputs = examples.inputs
    columns = _of_run(model, inputs) if isinstance(model, Run) else _of_backbone(model, inputs)
    write_rows(table, examples, columns)
    return f"Saved the {', '.join(columns)} of {len(inputs)} examples as {table}."


def embed_rows(
    model: Run | Backbone, data: str, out: files.PathLike, *, skip: bool, column_spec: ColumnSpec
) -> str:
    """Writes the data with embeddings in place of inputs, as `ood`, `cluster` and `train` read."""
    path, network = new_file(out, ".npz", ".csv", ".parquet"), model._network
    tfds_dir = model._manifest.data.tfds_dir if isinstance(model, Run) else None
    column_spec = column_spec.after(network.reader.column_spec)
    given = sources.read_source(
        data, tfds_dir=tfds_dir, needs_labels=False, column_spec=column_spec
    )
    given = _opened(network.reader, given, skip, data)
    inputs = {
        name: network.reader.checked(x, f"{data}: {name}")
        for name, x in given.items()
        if name.startswith("x_")
    }
    if not inputs:
        raise UserError(f"{data} has no examples to embed. Save them as x_train.")
    embedded = {name: network.embed(x) for name, x in inputs.items()}
    marks = _marks_of_training(model, given, inputs) if isinstance(model, Run) else {}
    embedding_files.write(path, given | embedded | marks)
    counts = ", ".join(f"{name} ({len(x)} examples)" for name, x in inputs.items())
    return f"Saved {counts} in {next(iter(embedded.values())).shape[1]} dimensions as {path}."


def _marks_of_training(run: Run, given: Mapping, inputs: Mapping[str, np.ndarray]) -> dict:
    """Marks the examples that the network has trained on, so that nothing holds them out later."""
    marks = {}
    for split in (split for split in SPLITS if f"x_{split}" in inputs):
        keys = keys_of(run._network.reader.centred(inputs[f"x_{split}"], "x"))
        marks[f"trained_{split}"] = run._trained_on.among(keys) | given.get(
            f"trained_{split}", False
        )
    return marks if any(map(np.any, marks.values())) else {}


def read_rows(
    reader: Reader, data: str, array: str | None, *, skip: bool, column_spec: ColumnSpec
) -> Split:
    found = sources.read_rows(data, array, column_spec.after(reader.column_spec))
    beside = {"id_rows": found.ids, "row_rows": found.rows, "carried_rows": found.carried}
    given: dict = {name: part for name, part in beside.items() if part is not None}
    given = _opened(reader, {"x_rows": found.inputs, **given}, skip, data)
    inputs = reader.checked(given["x_rows"], data)
    rows, ids = given.get("row_rows"), given.get("id_rows")
    return Split(inputs, found.labels[: len(inputs)], rows, ids, given["carried_rows"])


def _opened(reader: Reader, given: dict, skip: bool, source: str) -> dict:
    if skip and not opening.has_images(given):
        raise UserError("--skip-unreadable has no effect, since no image is read. Leave it out.")
    return reader.opened(given, skip=skip, source=source)


def _of_backbone(model: Backbone, inputs: np.ndarray) -> Columns:
    names = model.class_names
    logits = logits_of(model, inputs)
    ranked = confidence.Predictions(*map(np.asarray, confidence.ranked(logits, logits, 1.0)))
    return ranked.columns(range(len(names)), names)


def _of_run(run: Run, inputs: np.ndarray) -> Columns:
    embeddings = run.embed(inputs)
    columns = run._predictor.columns(embeddings)
    for name, detector in run.detectors.items():
        if detector.threshold is not None:
            column = "is_ood" if len(run.detectors) == 1 else f"is_ood/{name}"
            x = inputs if needs_network(detector) else embeddings
            columns[column] = detector.is_ood(x).astype(int).tolist()
    return columns


def new_file(out: files.PathLike, *suffixes: str) -> Path:
    path = files.any_path(out)
    if path.exists():
        raise UserError(f"{path} exists. Remove it, or choose another name.")
    if suffixes and path.suffix.lower() not in suffixes:
        kinds = " or ".join(suffixes)
        raise UserError(f"{path} would be a {kinds} file. Give it a name that ends so.")
    return path


def write_rows(path: Path, examples: Split, columns: Mapping[str, Sequence[object]]) -> None:
    files.make_folder(path.parent)
    lines = formatting.by_row(columns, examples.ids, examples.rows, examples.carried)
    files.write_text(path, formatting.as_csv(lines))
