"""Flags the examples of a file with a saved detector."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hyperspace_jax import ood
from hyperspace_jax.data import sources
from hyperspace_jax.data.images import Images
from hyperspace_jax.data.texts import Texts
from hyperspace_jax.errors import UserError
from hyperspace_jax.evaluation.input_detector import joined
from hyperspace_jax.io import files
from hyperspace_jax.models.backbone import load_backbone
from hyperspace_jax.ood.detector import (
    checked_queries,
    has_cones,
    needs_network,
    origin_of,
    required_threshold,
)
from hyperspace_jax.runs.folder import RunFolder
from hyperspace_jax.runs.run import Run
from hyperspace_jax.tables.column_spec import ColumnSpec
from hyperspace_jax.workflows.applying import new_file, read_rows, write_rows
from hyperspace_jax.workflows.opening import load_run
from hyperspace_jax.workflows.text_embedding import TextEncoder


def flag_rows(
    detector_path: files.PathLike,
    data: str,
    out: files.PathLike,
    *,
    array: str | None,
    run: files.PathLike | None,
    model: str | None,
    loss: str | None,
    embedded: bool,
    scorer: str | None,
    skip: bool,
    column_spec: ColumnSpec,
) -> str:
    """Writes a table of each example's score and flag, and returns the report to print."""
    detector, table = ood.load(detector_path, scorer=scorer), new_file(out, ".csv")
    threshold = required_threshold(detector)
    if embedded and needs_network(detector):
        raise UserError(f"{detector.name} takes raw inputs. Give those, and leave out --embedded.")
    if loss and not needs_network(detector):
        raise UserError("--loss has no effect, since only odin uses the run's loss. Leave it out.")
    path = files.any_path(detector_path)
    network = None if embedded else _network(detector, path, run, model, loss)
    if model and not network:
        raise UserError("--model has no effect, since no run embeds the examples. Leave it out.")
    of_text = None if embedded or network else _text_encoder(detector, data)
    if of_text:
        reader = of_text.backbone._network.reader
        examples = read_rows(reader, data, array, skip=skip, column_spec=column_spec)
        examples = dataclasses.replace(examples, inputs=of_text.backbone.embed(examples.inputs))
    elif network:
        examples = read_rows(
            network._network.reader, data, array, skip=skip, column_spec=column_spec
        )
    elif skip or files.any_path(data).is_dir():
        raise UserError(
            f"{detector_path} takes embeddings, not images. Make them with `hyperspace embed`."
        )
    else:
        examples = sources.read_rows(
            data, array, column_spec.after(origin_of(detector).column_spec)
        )
        examples = dataclasses.replace(examples, inputs=_embeddings(examples.inputs, data))
    inputs = examples.inputs
    if network and needs_network(detector):
        detector = joined(detector, network._network, network._predictor)
    else:
        inputs = checked_queries(network.embed(inputs) if network else inputs, detector.dim, data)

    found = detector.explain(inputs) if has_cones(detector) else None
    scores = detector.score(inputs) if found is None else found.scores
    columns: dict[str, Sequence[object]]
    columns = {"score": scores.tolist(), "is_ood": (scores > threshold).astype(int).tolist()}
    if found is not None:
        columns["cone_label"] = found.labels.tolist()
        columns["cone_row"] = [None if row < 0 else row for row in found.rows.tolist()]
        if id_of := origin_of(detector).id_by_row():
            columns["cone_id"] = [id_of.get(row) for row in found.rows.tolist()]
    write_rows(table, examples, columns)
    flagged = int((scores > threshold).sum())
    return (
        f"{detector.name} flags {flagged} of {len(inputs)} examples ({flagged / len(inputs):.1%}), "
        f"where about {1 - detector.keep:.1%} of in-distribution examples would be.\nSaved as "
        f"{table}."
    )


def _embeddings(inputs: Any, data: str) -> Any:
    if isinstance(inputs, Images | Texts):
        raise UserError(f"{data} holds no embeddings. Make them with `hyperspace embed`.")
    return inputs


def _text_encoder(detector: ood.Detector, data: str) -> TextEncoder | None:
    if not (mark := origin_of(detector).text_encoder):
        return None
    if (encoder := TextEncoder(mark[0], load_backbone(mark[0]))).mark != mark:
        raise UserError(
            f"{mark[0]} has other weights than when the detector was fitted, so it cannot embed "
            f"{data} alike. Restore them, or fit the detector again."
        )
    return encoder


def _network(
    detector: ood.Detector,
    path: Path,
    run: files.PathLike | None,
    model: str | None,
    loss: str | None,
) -> Run | None:
    """The run that embeds the data. Raw inputs can have the embeddings' width, so never guess."""
    if run is None and origin_of(detector).network is None:
        return None
    folder = RunFolder(path.parents[1] if run is None else run)
    if run is None and not folder.manifest_path.exists():
        other = "" if needs_network(detector) else ", or --embedded if they are embeddings already"
        raise UserError(
            f"{path} was fitted on a run's embeddings. Pass --run with that run's folder to embed "
            f"the examples{other}."
        )
    if origin_of(detector).network not in (None, folder.manifest().identity):
        raise UserError(f"{path} was fitted on another run than {folder.path}. Pass its --run.")
    return load_run(folder.path, loss=loss, model=model)
