"""`train`: from a config to a finished run folder."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

from ml_collections import ConfigDict

from hyperspace_jax import plots
from hyperspace_jax.config import options
from hyperspace_jax.data.dataset import Dataset
from hyperspace_jax.distributed import hosts
from hyperspace_jax.evaluation import detection, detector_plots, faces, outputs, pictures
from hyperspace_jax.evaluation.cluster_outputs import ClusterOutcome
from hyperspace_jax.io import files, formatting
from hyperspace_jax.jobs import face_inputs, image_inputs, inputs, pair_inputs
from hyperspace_jax.jobs.job import Job, prepare
from hyperspace_jax.objectives import registry
from hyperspace_jax.plots import canvas
from hyperspace_jax.registry import source
from hyperspace_jax.runs import changed_defaults
from hyperspace_jax.runs.folder import Manifest, RunFolder, Supervision
from hyperspace_jax.runs.run import Run
from hyperspace_jax.runs.saving import fit


def train(
    config: ConfigDict | Mapping[str, Any],
    workdir: files.PathLike,
    *,
    data: inputs.Data | None = None,
    tree: inputs.Tree | None = None,
    pairs: pair_inputs.Given = None,
) -> Run:
    """Trains, evaluates and plots a run, or resumes it, or returns it if it has finished.

    Args:
        config: As from `get_config`. It is not changed.
        workdir: The run folder, on a disk or in a bucket. One that holds a run with another config,
            other data or other loss code is refused, as is one that another process trains in.
        data: Takes the place of `config.data.name`. It may also be a data frame, an `(x, y)`
            pair, or a dict of arrays named as in an `.npz` file.
        tree: Takes the place of `config.tree.name`. It may also be a `LabelTree`.
        pairs: Takes the place of `config.pairs.name`. It may also be `[pairs, 3]` values: first,
            second and linked.

    Raises:
        UserError: For bad input, before anything is written.
        DivergenceError: If the loss stops being finite. The last good checkpoint is kept.
        SystemExit: On SIGTERM, once the current step is saved.
    """
    settings, folder = options.resolve(config), RunFolder(workdir)
    former = changed_defaults.former_values(settings, folder)
    manifest, dataset = load(changed_defaults.reverted(settings, former), data, tree, pairs)
    folder.check_available(manifest)
    changed_defaults.announce(former, folder.path)
    return train_on(manifest, dataset, folder)


def load(
    settings: options.Settings,
    data: inputs.Data | None,
    tree: inputs.Tree | None = None,
    pairs: pair_inputs.Given = None,
    load_dataset: Callable[
        [options.Settings, inputs.Data | None, Supervision], Dataset
    ] = inputs.load_dataset,
) -> tuple[Manifest, Dataset]:
    """Reads and checks all that a run is given."""
    settings = pair_inputs.with_pairs_name(inputs.with_data_name(settings, data), pairs)
    settings = face_inputs.with_whole_paths(settings)
    supervision = pair_inputs.supervision(settings, pairs)
    dataset = load_dataset(settings, data, supervision)
    settings, framing = image_inputs.fitted_to_weights(settings, dataset.train.inputs)
    if supervision != "labels":
        dataset = pair_inputs.with_pairs(dataset, settings, pairs)
    loss = registry.find(settings["loss.name"])
    is_built_in = loss is registry.BUILT_IN.get(settings["loss.name"])
    manifest = Manifest(
        settings=inputs.with_tree_name(settings, tree),
        classes=dataset.classes,
        input_shape=dataset.input_shape,
        feature_names=dataset.feature_names,
        data_fingerprint=dataset.fingerprint(),
        loss_fingerprint=None if is_built_in else source.fingerprint(loss),
        tree=inputs.load_tree(settings, dataset.classes, tree),
        groups=dataset.groups,
        supervision=supervision,
        pairs_fingerprint=dataset.pairs.fingerprint(dataset.train.ids) if dataset.pairs else None,
        num_clusters=pair_inputs.known_count(settings, dataset, supervision),
        on_sphere=getattr(loss, "on_sphere", False),
        framing=framing,
    )
    return manifest, dataset


def train_on(manifest: Manifest, dataset: Dataset, folder: RunFolder) -> Run:
    """For a folder that has been found available."""
    if hosts.from_writer(folder.results() is None):
        job = prepare(manifest, dataset)
        with folder.claimed(manifest):
            if dataset.pairs and dataset.pairs.contradictions and hosts.is_writer():
                report = formatting.as_csv(dataset.pairs.contradictions)
                files.write_text(folder.contradictions_path, report)
            learner = job.learner_at(fit(job, folder))
            kind = ClusterOutcome if manifest.learns_from_pairs else outputs.Outcome
            outcome = kind(learner.encoder, learner.objective, job.inference, manifest, dataset)
            with folder.for_outputs() as local:
                results = _finish(job, outcome, folder, local)
        if advice := outcome.advice(results):
            warnings.warn(advice, stacklevel=3)
    return Run(folder.path)


def _finish(
    job: Job, outcome: outputs.Outcome, folder: RunFolder, local: RunFolder
) -> dict[str, float]:
    network = folder.manifest().fingerprint()  # As stored: a later release may know more options.
    scored = _add_detectors(job.detectors, outcome, local, network) if job.detectors.specs else {}
    results = outcome.results(scored)
    results |= _judge_faces(job.faces, outcome, local) if job.faces else {}
    outcome.save(local)
    if outcome.manifest.settings["logging.plots"]:
        canvas.save_all(pictures.draw(outcome, folder, results), local.plots_path)
    files.write_json(local.results_path, results)
    return results


def _add_detectors(
    chosen: detection.Plan, outcome: outputs.Outcome, folder: RunFolder, network: str
) -> dict[str, detection.Scores]:
    # The last checkpoint is the one evaluated, so the validation examples have chosen nothing yet.
    manifest, saved = outcome.manifest, folder.detectors_path
    fitted = detection.fit_each(
        chosen, outcome.embedded, outcome.head, manifest.settings["ood.keep"], network
    )
    scored = outcome.score(detection.saving(fitted, saved))
    if manifest.settings["logging.plots"]:
        canvas.save_all(detector_plots.draw(scored, outcome.embedded, saved), folder.plots_path)
    return scored


def _judge_faces(plan: faces.Plan, outcome: outputs.Outcome, folder: RunFolder) -> dict[str, float]:
    figures, scored = outcome.judge_faces(plan)
    if scored and outcome.manifest.settings["logging.plots"]:
        canvas.save_all([("verification", plots.verification_roc(scored))], folder.plots_path)
    return figures
