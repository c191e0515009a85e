"""Compares detectors on a file of embeddings or on a run, and saves them."""

from __future__ import annotations

import dataclasses
import hashlib
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from hyperspace_jax import plots
from hyperspace_jax.data import arrays, class_splits, holding_out, loading, opening, sources
from hyperspace_jax.data.dataset import Dataset, filled
from hyperspace_jax.errors import UserError, listing, require
from hyperspace_jax.evaluation import summary
from hyperspace_jax.evaluation.detection import Detection, check_near, with_near_and_far
from hyperspace_jax.evaluation.detectors import Plan, plan
from hyperspace_jax.evaluation.evaluator import EvalContext
from hyperspace_jax.io import files, outputs
from hyperspace_jax.labels import as_labels
from hyperspace_jax.ood.detector import check_keep
from hyperspace_jax.ood.fitting import checked_head, encoded, refuse_other_order
from hyperspace_jax.plots import canvas
from hyperspace_jax.runs.run import Run
from hyperspace_jax.tables.column_spec import ColumnSpec
from hyperspace_jax.workflows.opening import load_run
from hyperspace_jax.workflows.text_embedding import TextEncoder

_STUDIED_KS = (2, 5, 10, 20, 50, 100, 200)
_STUDIED_DEVIATIONS = (0.0, 1.0, 2.0, 3.0)


def compare_detectors(
    data: loading.Data | Run,
    out: files.PathLike,
    *,
    detectors: Sequence[str] = ("all",),
    keep: float = 0.95,
    near: Sequence[str] = (),
    hold_out_classes: int = 0,
    study_hac: bool = False,
    seed: int = 0,
    run_data: loading.Data | None = None,
    encoder: str | None = None,
    label_column: str | None = None,
    id_column: str | None = None,
    input_column: str | None = None,
    ignore_columns: Sequence[str] = (),
    empty_cells: str | None = None,
) -> dict[str, float]:
    """Fits, calibrates, evaluates and saves detectors.

    The thresholds come from `x_val`, or else from a tenth of the training examples, which the fit
    does not see. Each `x_ood_NAME` is evaluated against `x_test`, or else against those same
    examples.

    Args:
        data: Embeddings or texts, in any form that `train` takes; or a run or its folder, whose own
            data is embedded. Labels are optional, as are `head_weights` and `head_bias`.
        out: Gets `results.json`, `detectors/NAME.npz` and `plots/`. It must be new, or hold this
            same comparison.
        detectors: Names, with any options as in `"hac(k=50)"`. "all" is each that can work,
            but not "odin", which a run offers by name.
        keep: The fraction of in-distribution examples that each threshold accepts.
        near: The names of the OOD sets that are near. The others are far, and each detector then
            gets the means of its metrics over both groups.
        hold_out_classes: Also ranks the detectors with no OOD set, by refitting without
            this many classes, whose examples then stand in for one. The saved detectors keep them.
        study_hac: Also plots `hac`'s AUROC against k and the height rule: on those classes, or else
            on a fifth of each OOD set, which the results then leave out.
        seed: Chooses the calibration examples of a file, and the held-out classes.
        run_data: For a run whose data has moved or was a dict: that data, with any `x_ood_NAME`.
        encoder: The sentence encoder that embeds any text. By default it is all-MiniLM-L6-v2.
        label_column: A table's column of labels, if it is not `label`.
        id_column: A table's column of example ids, if that is not plain from its name.
        input_column: A table's column of texts, if it is not `text`.
        ignore_columns: A table's columns that are not features.
        empty_cells: "drop" leaves out a table's rows that have any, and "fill" gives each the
            training rows' mean. By default they are refused.

    Returns:
        The content of `results.json`.

    Examples:
        >>> x = np.random.default_rng(0).normal(5, 1, (300, 4))
        >>> data = {"x_train": x, "x_ood_far": -x}
        >>> compare_detectors(data, "runs/compared", detectors=["ssd"])["ood/ssd/far/auroc"]
        1.0
    """
    specs = [detectors] if isinstance(detectors, str) else list(detectors)
    near = sorted({near} if isinstance(near, str) else set(near))
    check_keep(keep)
    require(bool(specs), "detectors", specs, "one or more names")
    require(0 <= seed < 2**32, "seed", seed, "from 0 to 4294967295")
    column_spec = ColumnSpec.given(
        label_column, id_column, ignore_columns, empty_cells, input_column
    )
    context, head, has_logits = _context(data, run_data, seed, column_spec, encoder)
    held_out = [class_splits.HELD_OUT] if hold_out_classes else []
    check_near(near, [*context.dataset.ood_sets, *held_out], "near (--near)")
    if hold_out_classes and (context.fingerprint or len(context.dataset.trained_on.inherited)):
        raise UserError(
            "hold_out_classes cannot rank detectors on classes that the network has trained on. "
            "Train a run with data.ood_classes, or give an x_ood_NAME array."
        )
    studied, of_data = None, context.embedded.fingerprint()
    if study_hac and not hold_out_classes:
        context, studied = _parted_for_study(context, seed)
    dataset, network = context.embedded, context.fingerprint
    offered = {"has_head": head is not None, "has_logits": has_logits}
    chosen = plan(specs, dataset, dataset.input_shape[0], keep=keep, **offered)
    trial = _with_classes_held_out(dataset, hold_out_classes, seed) if hold_out_classes else None
    trial_plan = plan(specs, trial, trial.input_shape[0], keep=keep) if trial else None
    if seed and network:
        raise UserError("seed has no effect on a run. Leave it out.")
    asked = {"detectors": specs, "keep": keep, "hold_out_classes": hold_out_classes, "seed": seed}
    asked["near"] = near or None  # As in a folder from before this option.
    of_head = b"".join(np.asarray(part).tobytes() for part in head or () if part is not None)
    asked |= {"data": of_data, "head": hashlib.sha256(of_head).hexdigest()}
    context.out = folder = outputs.claimed(out, "comparison", asked)

    detection = Detection(chosen, head=head)
    results = detection.metrics(context)
    canvas.save_all(detection.plots(context, results), folder.plots_path)
    if trial:
        results |= Detection(trial_plan).metrics(EvalContext(trial))
    results = with_near_and_far(results, near)
    if study_hac and (studied := studied or trial):
        figure = plots.hac_sensitivity(_study(studied), title=listing(studied.ood_sets))
        canvas.save_all([("hac_sensitivity", figure)], folder.plots_path)
    files.write_json(folder.results_path, results)
    return summary.Results(results)


def _context(
    data: loading.Data | Run,
    run_data: loading.Data | None,
    seed: int,
    column_spec: ColumnSpec,
    encoder: str | None,
) -> tuple[EvalContext, Any, bool]:
    """The data, its head if it has one, and whether it is that of a run that predicts classes."""
    if sources.is_named(data) and sources.is_path(str(data)) and files.any_path(data).is_dir():
        if not (files.any_path(data) / "run.json").exists():
            raise UserError(
                f"{data} is not a run folder: it has no run.json. If it holds images, make "
                "embeddings of them first, with `hyperspace embed`."
            )
        data = load_run(data)
    elif sources.is_named(data) and sources.is_tfds(str(data)):
        raise UserError(f"There is no file or run folder {data}. Check the path.")
    if isinstance(data, Run):
        column_spec.refuse("a run")
        require(encoder is None, "encoder (--encoder)", encoder, "left out for a run")
        if not data.results:
            raise UserError(f"{data.workdir} has not finished. Train it to the end first.")
        context = data._context(data._dataset(run_data))
        context.fingerprint = data._manifest.identity
        return context, data._predictor.head(), data._manifest.supervision.predicts_classes
    require(run_data is None, "run_data (--data)", run_data, "left out unless a run is given")
    given, source = loading.read_arrays(data, column_spec, needs_labels=False)
    if opening.has_images(given):
        raise UserError(f"{source} holds images. Make embeddings first, with `hyperspace embed`.")
    if of_text := TextEncoder.needed_by(given, encoder, source):
        given = of_text.applied(given, source)
    dataset = arrays.build_dataset(given, source, needs_labels=False)
    dataset = holding_out.without_repeats(dataset, dataset.trained_on.inherited)
    dataset = holding_out.with_held_out(dataset, "val", 0.1, seed)
    if len(dataset.input_shape) > 1:
        raise UserError(
            f"{source} holds images of shape {dataset.input_shape}, not embeddings. Train on it "
            "first, and give the run folder."
        )
    if "head_bias" in given and "head_weights" not in given:
        raise UserError(f"{source} has head_bias, but lacks head_weights. Add it.")
    head = _given_head(given, dataset) if "head_weights" in given else None
    return EvalContext(filled(dataset), text_encoder=of_text.mark if of_text else ()), head, False


def _given_head(given: arrays.Arrays, dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """The file's head, checked, with its rows in the order of the data set's classes."""
    weights, bias = checked_head(
        (given["head_weights"], given.get("head_bias")), *dataset.input_shape
    )
    classes, train = dataset.classes, dataset.train
    if len(bias) != len(classes) and train.is_labelled:
        encoded(classes.decode(train.labels), len(train), len(bias))
    elif "class_names" in given and len(classes):
        listed = [str(name) for name in as_labels(given["class_names"], "class_names").tolist()]
        order = np.array([listed.index(name) for name in classes.names])
        weights, bias = weights[order], bias[order]
    if train.is_labelled:
        rows = train.labels if len(bias) == len(classes) else classes.decode(train.labels)
        refuse_other_order(np.nan_to_num(train.inputs).astype("f"), rows, weights, bias)
    return weights, bias


def _with_classes_held_out(dataset: Dataset, count: int, seed: int) -> Dataset:
    """Holds classes out as OOD examples for choosing a detector, and drops the test examples."""
    most = len(dataset.classes) - 2
    if not 0 < count <= most:
        raise UserError(
            f"hold_out_classes is {count}, but the data has {len(dataset.classes)} labelled "
            "classes, and two must remain. Lower it, or give an x_ood_NAME array instead."
        )
    held = np.random.RandomState(seed).permutation(len(dataset.classes))[:count]
    return class_splits.as_ood(dataclasses.replace(dataset, test=None, ood_sets={}), held)


def _parted_for_study(context: EvalContext, seed: int) -> tuple[EvalContext, Dataset]:
    """The context to report on, and other examples to choose `hac`'s options on."""
    data = context.embedded
    sizes = [len(inputs) for inputs in data.ood_sets.values()]
    has_spare_examples = data.val and (data.test or not context.network)
    if not (data.train.is_labelled and min(sizes, default=0) > 1 and has_spare_examples):
        raise UserError(
            "--study-hac needs labels, and an x_ood_NAME array or --hold-out-classes. A run also "
            "needs both validation and test examples."
        )
    fifths = {name: inputs[::5] for name, inputs in data.ood_sets.items()}
    studied = dataclasses.replace(data, test=None, ood_sets=fifths)
    if not data.test:  # The validation examples are then those that are reported.
        studied = holding_out.with_held_out(studied, "test", 0.1, seed)
    rest = {name: x[np.arange(len(x)) % 5 > 0] for name, x in context.dataset.ood_sets.items()}
    reported = dataclasses.replace(context.dataset, ood_sets=rest)
    return dataclasses.replace(context, dataset=reported), studied


def _study(dataset: Dataset) -> dict[tuple[int, float], float]:
    """The mean AUROC over the OOD sets, by k and height rule."""
    train, aurocs = dataset.train, {}
    ks = [k for k in _STUDIED_KS if k < np.bincount(train.labels).max()] or [1]
    for k, deviations in itertools.product(ks, _STUDIED_DEVIATIONS):
        chosen = Plan({"hac": f"hac(k={k},deviations={deviations})"}, needs_head=False, keep=0.95)
        found = Detection(chosen).metrics(EvalContext(dataset))
        aurocs[k, deviations] = float(
            np.mean([v for n, v in found.items() if n.endswith("/auroc")])
        )
    return aurocs
