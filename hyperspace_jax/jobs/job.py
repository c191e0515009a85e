"""Builds a run's stages and traces them, so that every fault shows before a file is written."""

import dataclasses
import itertools
from collections.abc import Hashable

import numpy as np
from flax import nnx
from jax.sharding import Mesh

from hyperspace_jax.data.dataset import Dataset
from hyperspace_jax.distributed import meshes
from hyperspace_jax.evaluation.evaluator import EvalContext
from hyperspace_jax.io.outputs import OutputFolder
from hyperspace_jax.jobs import evaluators, selecting
from hyperspace_jax.jobs import learner as learners
from hyperspace_jax.jobs.loading import supervision_of
from hyperspace_jax.jobs.origin import WarmStart
from hyperspace_jax.models.inference import Network
from hyperspace_jax.objectives import heads
from hyperspace_jax.optim.optimizers import RATE_POWERS
from hyperspace_jax.optim.spec import OptimizerSpec
from hyperspace_jax.options.manifest import EVALUATING, Manifest
from hyperspace_jax.options.table import Config
from hyperspace_jax.training.stages import Phase, Stage, TrainSetup
from hyperspace_jax.training.state import Learner, TrainState, initial_state

# The seed is in the state, and the rate is an argument.
_NOT_COMPILED = (
    "seed",
    "optimizer.learning_rate",
    "logging.",
    "checkpoint.",
    "selection.",
    "early_stopping.",
    *EVALUATING,
)


@dataclasses.dataclass(frozen=True)
class Job:
    """A run that has passed every check and is ready to start."""

    manifest: Manifest
    dataset: Dataset
    setup: TrainSetup
    start: TrainState
    stages: list[Stage]

    def context(self, state: TrainState, stored: OutputFolder | None = None) -> EvalContext:
        """`stored` holds what an earlier evaluation of this state has fitted."""
        manifest, inference = self.manifest, self.setup.inference
        config, learner = manifest.config, self.setup.learner_at(state)
        supervision = supervision_of(manifest)
        trained = supervision.predictor(manifest, lambda: learner.objective, inference.mesh, stored)
        terms = [config.tree_loss.name, *(spec.partition("(")[0] for spec in config.regularizers)]
        name = " + ".join([config.loss.name, *(term for term in terms if term != "none")])
        network = Network(learner.encoder, inference, manifest.reader)
        return EvalContext(self.dataset, network, trained, name, **evaluators.distances(manifest))


def prepare(manifest: Manifest, dataset: Dataset, origin: WarmStart | None = None) -> Job:
    config = manifest.config
    mesh = meshes.make_mesh(config.num_devices, config.head.shards)
    learner = Learner(
        learners.start_encoder(manifest, dataset.train.inputs),
        learners.start_objective(manifest, config.loss.chosen().part, mesh),
        learners.build_regularizers(manifest),
    )
    if origin:
        origin.start(learner, manifest, mesh)
    setup, phases = planned(manifest, dataset, learner, mesh)
    key = learners.random_key(config, "steps")
    start = initial_state(learner, setup.optimizer_for(phases[0]), key, mesh)
    firsts = itertools.accumulate((phase.steps for phase in phases), initial=0)
    stages = [setup.stage(start, *placed) for placed in zip(phases, firsts, strict=False)]
    job = Job(manifest, dataset, setup, start, stages)
    stages[-1] = selecting.with_selected_metric(stages[-1], manifest, start, job.context)
    return job


def planned(
    manifest: Manifest, dataset: Dataset, learner: Learner, mesh: Mesh
) -> tuple[TrainSetup, list[Phase]]:
    config, inference = manifest.config, manifest.inference(mesh)
    meshes.check_batch_size(config.batch_size, mesh, config.microbatches)
    _check_head(config, learner)
    is_ours = not (manifest.loss_fingerprint or manifest.parts)
    setup = TrainSetup(
        structure=nnx.graphdef(learner),
        inference=inference,
        optimizer_spec=_optimizer(config),
        peak_rate=_peak_rate(config),
        microbatches=config.microbatches,
        on_device=config.data.on_device,
        validate_every_epochs=config.logging.validate_every_epochs,
        identity=_identity(manifest, learner.encoder.input_unit(), mesh) if is_ours else None,
    )
    return setup, supervision_of(manifest).phases(manifest, dataset, learner, mesh)


def _peak_rate(config: Config) -> float:
    optimizer = config.optimizer
    if optimizer.name not in RATE_POWERS:
        reason = f"no rule is known for the rate of {optimizer.name}. Set the rate itself."
        config.refuse_unless_default(["optimizer.tuned_at_batch"], reason)
    growth = config.batch_size / (optimizer.tuned_at_batch or config.batch_size)
    return optimizer.learning_rate * growth ** RATE_POWERS.get(optimizer.name, 0)


def _optimizer(config: Config) -> OptimizerSpec:
    optimizer = config.optimizer
    if not optimizer.weight_decay:
        config.refuse_unless_default(["optimizer.decay_on"], "optimizer.weight_decay is 0.")
    is_new = config.model.pretrained and not config.init_from
    return OptimizerSpec(
        optimizer=optimizer.chosen(),
        schedule=config.schedule.chosen(),
        warmup_fraction=config.schedule.warmup_fraction,
        weight_decay=optimizer.weight_decay,
        decay_on=optimizer.decay_on,
        clip_norm=optimizer.clip_norm,
        rate_scales=(
            ("encoder.backbone.output.", 1 if is_new else optimizer.backbone_rate_scale),
            ("encoder.", optimizer.backbone_rate_scale),
            ("", optimizer.head_rate_scale),
        ),
        ema=optimizer.ema,
    )


def _check_head(config: Config, learner: Learner) -> None:
    loss, refuse = f'the loss "{config.loss.name}"', config.refuse_unless_default
    if not heads.names_in(learner.objective):
        refuse(["head.shards"], f"{loss} has no weights from task.class_weights.")
    if not getattr(learner.objective, "allows_sampling", False):
        refuse(["head.sample_fraction"], f"{loss} needs every class.")
    if not nnx.state((learner.objective, learner.regularizers), nnx.Param):
        refuse(["optimizer.head_rate_scale"], f"{loss} learns nothing itself.")


def _identity(manifest: Manifest, unit: np.ndarray, mesh: Mesh) -> Hashable:
    """All that the steps of built-in parts are traced from."""
    settings = manifest.config.flat()
    compiled = (item for item in settings.items() if not item[0].startswith(_NOT_COMPILED))
    data = manifest.data_fingerprint, manifest.supervision, manifest.num_clusters, unit.tobytes()
    return tuple(compiled), data, manifest.tree, mesh
