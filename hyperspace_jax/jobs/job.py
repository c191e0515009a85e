"""Builds a run's stages and traces them, so that every fault shows before a file is written."""

import dataclasses
import itertools
from collections.abc import Hashable

import numpy as np
from flax import nnx
from jax.sharding import Mesh

from hyperspace_jax.config.manifest import Manifest
from hyperspace_jax.config.table import Config
from hyperspace_jax.data.dataset import Dataset
from hyperspace_jax.distributed import meshes
from hyperspace_jax.evaluation.evaluator import Evaluator, Subject
from hyperspace_jax.jobs import evaluators
from hyperspace_jax.jobs import learner as learners
from hyperspace_jax.jobs.loading import supervision_of
from hyperspace_jax.models.inference import Network
from hyperspace_jax.objectives import heads
from hyperspace_jax.optim.optimizers import RATE_POWERS, Descent
from hyperspace_jax.training.stages import Phase, Regime, Stage
from hyperspace_jax.training.state import Learner, TrainState, initial_state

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

    manifest: Manifest
    dataset: Dataset
    regime: Regime
    start: TrainState
    stages: list[Stage]
    evaluators: list[Evaluator]

    def subject(self, state: TrainState) -> Subject:
        manifest, learner, inference = (
            self.manifest,
            self.regime.learner_at(state),
            self.regime.inference,
        )
        trained = supervision_of(manifest).predictor(
            manifest, lambda: learner.objective, inference.mesh, None
        )
        name = f"{manifest.config.loss.name} + {manifest.config.tree_loss.name}"
        network = Network(learner.encoder, inference, manifest.reader)
        return Subject(self.dataset, network, trained, name.removesuffix(" + none"))


def prepare(manifest: Manifest, dataset: Dataset) -> Job:
    config, final = manifest.config, evaluators.after_training(manifest, dataset)
    mesh = meshes.make_mesh(config.num_devices, config.head.shards)
    learner = Learner(
        learners.start_encoder(manifest, dataset.train.inputs),
        learners.start_objective(manifest, config.loss.chosen().part, mesh),
    )
    regime, phases = planned(manifest, dataset, learner, mesh)
    key = learners.random_key(config, "steps")
    start = initial_state(learner, regime.descent_for(phases[0]), key, mesh)
    firsts = itertools.accumulate((phase.steps for phase in phases), initial=0)
    stages = [regime.stage(start, *placed) for placed in zip(phases, firsts, strict=False)]
    return Job(manifest, dataset, regime, start, stages, final)


def planned(
    manifest: Manifest, dataset: Dataset, learner: Learner, mesh: Mesh
) -> tuple[Regime, list[Phase]]:
    config, inference = manifest.config, manifest.inference(mesh)
    meshes.check_batch_size(config.batch_size, mesh, config.microbatches)
    _check_head(config, learner)
    optimizer = config.optimizer
    growth = config.batch_size / (optimizer.tuned_at_batch or config.batch_size)
    regime = Regime(
        structure=nnx.graphdef(learner),
        inference=inference,
        descent=_descent(config),
        peak_rate=optimizer.learning_rate * growth ** RATE_POWERS[optimizer.name],
        microbatches=config.microbatches,
        on_device=config.data.on_device,
        validate_every_epochs=config.logging.validate_every_epochs,
        identity=None
        if manifest.loss_fingerprint
        else _identity(manifest, learner.encoder.input_unit(), mesh),
    )
    return regime, supervision_of(manifest).phases(manifest, dataset, learner, mesh)


def _descent(config: Config) -> Descent:
    return Descent(
        optimizer=config.optimizer.chosen(),
        schedule=config.schedule.chosen(),
        warmup_fraction=config.schedule.warmup_fraction,
        weight_decay=config.optimizer.weight_decay,
        clip_norm=config.optimizer.clip_norm,
    )


def _check_head(config: Config, learner: Learner) -> None:
    loss, refuse = f'the loss "{config.loss.name}"', config.refuse_unless_default
    if not heads.names_in(learner.objective):
        refuse(["head.shards"], f"{loss} has no weights from task.class_weights.")
    if not getattr(learner.objective, "allows_sampling", False):
        refuse(["head.sample_fraction"], f"{loss} needs every class.")


def _identity(manifest: Manifest, unit: np.ndarray, mesh: Mesh) -> Hashable:
    """All that the steps of built-in parts are traced from."""
    settings = manifest.config.flat()
    compiled = (item for item in settings.items() if not item[0].startswith(_NOT_COMPILED))
    data = manifest.data_fingerprint, manifest.supervision, manifest.num_clusters, unit.tobytes()
    return tuple(compiled), data, manifest.tree, mesh
