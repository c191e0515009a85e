"""Builds a run's stages and traces them, so that every fault shows before a file is written."""

import dataclasses
import functools
import itertools
from collections.abc import Hashable

import numpy as np
from flax import nnx
from jax.sharding import Mesh

from hyperspace_jax.config import options
from hyperspace_jax.data.dataset import Dataset
from hyperspace_jax.distributed import hosts, meshes
from hyperspace_jax.evaluation import detection, faces
from hyperspace_jax.jobs import augmenting, face_inputs, paired, supervised
from hyperspace_jax.jobs import learner as learners
from hyperspace_jax.objectives import heads, registry
from hyperspace_jax.runs import metrics_log
from hyperspace_jax.runs.folder import Manifest
from hyperspace_jax.training import feeds, loop, step
from hyperspace_jax.training.dispatching import descent_for, dispatch_for, peak_rate
from hyperspace_jax.training.phase import Phase
from hyperspace_jax.training.validation import Validator

# The seed is in the state, and the rate is an argument.
_NOT_COMPILED = (
    "seed",
    "optimizer.learning_rate",
    "logging.",
    "checkpoint.",
    "evaluation.",
    "ood.",
)


@dataclasses.dataclass(frozen=True)
class Job:
    """A run that has passed every check and is ready to start."""

    settings: options.Settings
    structure: nnx.GraphDef
    start: step.TrainState
    stages: list[loop.Stage]
    inference: learners.Inference
    detectors: detection.Plan
    faces: faces.Plan | None

    def learner_at(self, state: step.TrainState) -> learners.Learner:
        return step.with_state(self.structure, state.params, state.variables)


def prepare(manifest: Manifest, dataset: Dataset) -> Job:
    settings = manifest.settings
    if not settings["ood.detectors"]:
        options.refuse_unless_default(
            settings, ["ood.keep", "ood.sets"], "ood.detectors names none."
        )
    detectors = detection.plan(
        settings["ood.detectors"], dataset, manifest.task.embedding_dim, keep=settings["ood.keep"]
    )
    benchmarks = face_inputs.plan(settings, manifest.reader, manifest.classes.names)
    metrics_log.check(settings)
    mesh = meshes.make_mesh(settings["num_devices"], settings["head.shards"])
    inference = learners.Inference.of(manifest, mesh)

    learner = learners.Learner(
        learners.start_encoder(manifest, dataset.train.inputs),
        learners.start_objective(manifest, registry.find(settings["loss.name"]), mesh),
    )
    if (
        manifest.learns_from_pairs
    ):  # Pairs reach examples in any order, so those are held in memory.
        in_memory = dataclasses.replace(dataset.train, inputs=np.asarray(dataset.train.inputs))
        dataset = dataclasses.replace(dataset, train=in_memory)
    unit = learner.encoder.input_unit()
    augment = augmenting.make_augmenter(settings, unit, dataset.train.inputs)
    phases = phases_of(manifest, dataset, learner, augment, inference)

    key = learners.random_key(settings, "steps")
    start = step.initial_state(learner, descent_for(settings, phases[0]), key, mesh)
    job = Job(settings, nnx.graphdef(learner), start, [], inference, detectors, benchmarks)
    identity = None if manifest.loss_fingerprint else _identity(manifest, unit, mesh)
    firsts = itertools.accumulate((phase.steps for phase in phases), initial=0)
    job.stages.extend(map(functools.partial(_stage, job, identity), phases, firsts))
    return job


def _identity(manifest: Manifest, unit: np.ndarray, mesh: Mesh) -> Hashable:
    """All that a built-in loss's steps are traced from."""
    compiled = (item for item in manifest.settings.items() if not item[0].startswith(_NOT_COMPILED))
    data = manifest.data_fingerprint, manifest.supervision, manifest.num_clusters, unit.tobytes()
    return tuple(compiled), data, manifest.tree, mesh


def phases_of(
    manifest: Manifest,
    dataset: Dataset,
    learner: learners.Learner,
    augment: augmenting.Augmenter,
    inference: learners.Inference,
) -> list[Phase]:
    settings, kind = manifest.settings, paired if manifest.learns_from_pairs else supervised
    meshes.check_batch_size(settings["batch_size"], inference.mesh, settings["microbatches"])
    heads.check(settings, learner.objective)
    return kind.phases(manifest, dataset, learner, augment, inference)


def _stage(job: Job, identity: Hashable | None, phase: Phase, first: int) -> loop.Stage:
    settings, mesh, batches = job.settings, job.inference.mesh, phase.batches
    dispatcher = dispatch_for(settings, job.structure, job.start, phase, first, identity)
    rate = feeds.kept(np.float32(peak_rate(settings)), mesh)

    def begin(state: step.TrainState) -> step.TrainState:
        if not first and not phase.begin:
            return state
        learner = job.learner_at(state)
        if phase.begin:
            phase.begin(learner)
            nnx.update(learner.objective, hosts.from_writer(nnx.state(learner.objective)))
        fresh = step.initial_state(learner, descent_for(settings, phase), state.key, mesh)
        return fresh._replace(step=state.step)

    interval = settings["logging.validate_every_epochs"]
    epochs = range(interval, int(batches.epochs_in(phase.steps)) + 1, interval)
    checks = {*map(batches.steps_in, epochs), phase.steps} if phase.is_validated else set()
    keeps = dispatcher.is_looped and settings["data.on_device"] is not False
    return loop.Stage(
        advance=lambda state, fed: dispatcher.jitted(state, rate, fed),
        feed=lambda count: dispatcher.feed.open(count - first, phase.steps),
        most_steps=dispatcher.feed.most_steps,
        batch_size=settings["batch_size"],
        first_step=first,
        last_step=first + phase.steps,
        begin=begin,
        describe=lambda count: {"epoch": batches.epochs_in(count - first), **phase.marks},
        validate=Validator(phase.validation, job.structure, job.inference, keeps)
        if phase.validation
        else None,
        validation_steps=[first + count for count in checks],
    )
