"""`train`: from a config to a finished run folder."""

import dataclasses
import math
import warnings
from collections.abc import Mapping
from typing import Any

import jax
import optax
from flax import nnx
from ml_collections import ConfigDict

from hyperspace_jax.data.batches import ShuffledBatches
from hyperspace_jax.data.dataset import Dataset
from hyperspace_jax.evaluation import detection
from hyperspace_jax.io import files
from hyperspace_jax.objectives import registry, source
from hyperspace_jax.plots import canvas
from hyperspace_jax.training import (
    checkpoints,
    detector_plots,
    inputs,
    loop,
    optimizers,
    options,
    outputs,
    pictures,
    step,
    supervised,
)
from hyperspace_jax.training import learner as learners
from hyperspace_jax.training import mesh as meshes
from hyperspace_jax.training.folder import Manifest, RunFolder
from hyperspace_jax.training.run import Run

# What `epochs = None` stands for. A small data set needs more passes to take enough steps.
_LEAST_EPOCHS, _LEAST_STEPS = 10, 800


def train(
    config: ConfigDict | Mapping[str, Any],
    workdir: files.PathLike,
    *,
    data: inputs.Data | None = None,
    tree: inputs.Tree | None = None,
) -> Run:
    """Trains, evaluates and plots a run, or resumes it, or returns it if it has finished.

    Args:
        config: As from `get_config`. It is not changed.
        workdir: The run folder. One that holds a run with another config, other data or other
            loss code is refused.
        data: Takes the place of `config.data.name`. It may also be a dict of arrays, named as in
            an `.npz` file.
        tree: Takes the place of `config.tree.name`. It may also be a `LabelTree`.

    Raises:
        UserError: For bad input, before anything is written.
        DivergenceError: If the loss stops being finite. The last good checkpoint is kept.
    """
    settings = inputs.with_data_name(options.resolve(config), data)
    dataset = inputs.load_dataset(settings, data)
    return train_on(describe(settings, dataset, tree), dataset, RunFolder(workdir))


def train_on(manifest: Manifest, dataset: Dataset, folder: RunFolder) -> Run:
    folder.check_available(manifest)
    if folder.results() is None:
        job = prepare(manifest, dataset)
        folder.create(manifest)
        learner = job.learner_at(fit(job, folder))
        outcome = outputs.Outcome(
            learner.encoder, learner.objective, job.inference, manifest, dataset
        )
        scored = _add_detectors(job.detectors, outcome, folder) if job.detectors.specs else {}
        results = outcome.results(scored)
        pictures.save_plots(outcome, folder, results)
        files.write_json(folder.results_path, results)
        validation = outputs.for_steering(results)
        if validation and (advice := learner.objective.advice(validation)):
            warnings.warn(advice, stacklevel=3)
    return Run(folder.path)


def _add_detectors(
    chosen: detection.Plan, outcome: outputs.Outcome, folder: RunFolder
) -> dict[str, detection.Scores]:
    # The last checkpoint is the one kept, so the validation rows have chosen nothing yet.
    manifest, saved = outcome.manifest, folder.detectors_path
    fitted = detection.fit_each(
        chosen,
        outcome.embedded,
        outcome.head,
        manifest.settings["ood.keep"],
        manifest.fingerprint(),
    )
    scored = outcome.score(detection.saving(fitted, saved))
    canvas.save_all(detector_plots.draw(scored, outcome.embedded, saved), folder.plots_path)
    return scored


def describe(
    settings: options.Settings, dataset: Dataset, tree: inputs.Tree | None = None
) -> Manifest:
    loss = registry.find(settings["loss.name"])
    is_built_in = loss is registry.BUILT_IN.get(settings["loss.name"])
    return Manifest(
        settings=inputs.with_tree_name(settings, tree),
        classes=dataset.classes,
        input_shape=dataset.input_shape,
        feature_names=dataset.feature_names,
        data_fingerprint=dataset.fingerprint(),
        loss_fingerprint=None if is_built_in else source.fingerprint(loss),
        tree=inputs.load_tree(settings, dataset.classes, tree),
    )


@dataclasses.dataclass(frozen=True)
class Job:
    """A run that has passed every check and is ready to start."""

    settings: options.Settings
    structure: nnx.GraphDef
    start: step.TrainState
    stage: loop.Stage
    inference: learners.Inference
    detectors: detection.Plan

    def learner_at(self, state: step.TrainState) -> learners.Learner:
        return step.with_state(self.structure, state.params, state.variables)


def prepare(manifest: Manifest, dataset: Dataset) -> Job:
    """Builds the run and traces its step, so that every fault shows before a file is written."""
    settings, task = manifest.settings, manifest.task
    if not settings["ood.detectors"]:
        options.refuse_unless_default(settings, ["ood.keep"], "ood.detectors names none.")
    detectors = detection.plan(
        settings["ood.detectors"], dataset, task.embedding_dim, keep=settings["ood.keep"]
    )
    mesh = meshes.make_mesh(settings["num_devices"])
    meshes.check_batch_size(settings["batch_size"], mesh)
    batches = ShuffledBatches(
        dataset.train, batch_size=settings["batch_size"], seed=settings["seed"]
    )
    epochs = settings["epochs"] or max(_LEAST_EPOCHS, math.ceil(batches.epochs_in(_LEAST_STEPS)))
    last_step = batches.steps_in(epochs)
    optimizer, schedule = _optimizer(settings, last_step)

    learner = learners.Learner(
        learners.build_encoder(settings, task),
        learners.build_objective(settings, task, registry.find(settings["loss.name"])),
    )
    learner.encoder.standardize_to(dataset.train.inputs, settings["data.standardize"])
    structure = nnx.graphdef(learner)
    start = step.initial_state(learner, optimizer, learners.random_key(settings, "steps"), mesh)
    loss = supervised.make_loss(manifest)
    train_step = step.make_step(structure, loss, optimizer, schedule, mesh)
    train_step.trace(start, jax.device_put(batches(0), meshes.by_row(mesh)))

    inference = learners.Inference(mesh, settings["batch_size"])
    interval = settings["logging.validate_every_epochs"]
    stage = loop.Stage(
        train_step=train_step,
        batches=batches,
        batch_sharding=meshes.by_row(mesh),
        batch_size=settings["batch_size"],
        last_step=last_step,
        epochs_in=batches.epochs_in,
        validate=lambda state: outputs.validate(job.learner_at(state), dataset, inference),
        validation_steps={
            batches.steps_in(epoch) for epoch in [*range(interval, epochs, interval), epochs]
        },
    )
    job = Job(settings, structure, start, stage, inference, detectors)
    return job


def fit(job: Job, folder: RunFolder) -> step.TrainState:
    """Runs the loop from the folder's newest checkpoint, or else from the start."""
    settings, state = job.settings, job.start
    saved_step = checkpoints.latest_step(folder.checkpoints_path)
    if saved_step is not None:
        everywhere = meshes.replicated(job.inference.mesh)
        state = checkpoints.restore(folder.checkpoints_path, saved_step, state, everywhere)
    folder.rewind_log(saved_step or 0)
    with checkpoints.Checkpoints(
        folder.checkpoints_path, keep=settings["checkpoint.keep"]
    ) as saver:
        if saved_step is None:
            saver.save(0, state)
        reporting = loop.Reporting(
            log=folder.log,
            log_every_steps=settings["logging.every_steps"],
            save=saver.save,
            save_every_steps=settings["checkpoint.every_steps"],
            save_every_seconds=settings["checkpoint.every_seconds"],
            progress=settings["logging.progress"],
        )
        return loop.run_stage(state, job.stage, reporting)


def _optimizer(
    settings: options.Settings, steps: int
) -> tuple[optax.GradientTransformation, optax.Schedule]:
    schedule = optimizers.make_schedule(
        options.chosen(settings, "schedule"),
        peak=settings["optimizer.learning_rate"],
        steps=steps,
        warmup_fraction=settings["schedule.warmup_fraction"],
    )
    optimizer = optimizers.make_optimizer(
        options.chosen(settings, "optimizer"),
        schedule,
        weight_decay=settings["optimizer.weight_decay"],
        clip_norm=settings["optimizer.clip_norm"],
    )
    return optimizer, schedule
