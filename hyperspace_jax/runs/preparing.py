"""Puts a learner on the devices and traces its steps, so that faults show before any write."""

import dataclasses
from collections.abc import Hashable

import numpy as np
from flax import nnx
from jax.sharding import Mesh

from hyperspace_jax.distributed import meshes
from hyperspace_jax.errors import UserError
from hyperspace_jax.evaluation.evaluator import EvalContext
from hyperspace_jax.models.inference import Inference
from hyperspace_jax.objectives import heads
from hyperspace_jax.objectives.function import FunctionObjective
from hyperspace_jax.optim import points
from hyperspace_jax.runs import final_evaluation, on_labels, on_pairs, selecting
from hyperspace_jax.runs.manifest import Manifest
from hyperspace_jax.runs.metrics_log import TensorBoard
from hyperspace_jax.runs.plan import Plan
from hyperspace_jax.runs.warm_start import WarmStart
from hyperspace_jax.training.stages import Stage, TrainSetup
from hyperspace_jax.training.state import Learner, TrainState, initial_state


def prepare(
    plan: Plan, manifest: Manifest, warm_start: WarmStart | None
) -> tuple[TrainSetup, list[Stage]]:
    """Builds the model and the objective, the first state, and the step of each stage."""
    if plan.settings.tensorboard:
        TensorBoard.library()
    mesh = meshes.make_mesh(plan.settings.num_devices, plan.settings.shards)
    learner = plan.learner(mesh)
    if warm_start:
        warm_start.start(learner, manifest, mesh)
    optimizer = dataclasses.replace(plan.optimizer, steps=plan.steps or 1)
    start = initial_state(learner, optimizer, plan.key("steps"), mesh)
    identity = _identity(plan, manifest, learner.encoder.input_unit(), mesh)
    setup, (*earlier, last) = traced(plan, learner, start, mesh, identity)

    points.check(setup.optimizer, start.params, start.optimizer)

    # An unfinished run of an earlier release still resumes.
    is_function = isinstance(learner.objective, FunctionObjective)
    if (
        is_function
        and not plan.dataset.spec.columns.is_legacy
        and learner.objective.ignores_classes()
    ):
        raise UserError(
            f'The loss "{plan.loss.name}" only compares examples with each other, so it predicts '
            "no classes. Write it as an hx.Objective with predicts_classes = False."
        )

    def context_at(state: TrainState) -> EvalContext:
        return final_evaluation.context_of(plan, manifest, setup, state)

    last = selecting.with_selected_metric(last, plan, manifest, start, context_at)
    return setup, [*earlier, last]


def traced(
    plan: Plan, learner: Learner, start: TrainState, mesh: Mesh, identity: Hashable | None
) -> tuple[TrainSetup, list[Stage]]:
    """The shapes of the learner and of the state are enough."""
    settings = plan.settings
    meshes.check_batch_size(settings.batch_size, mesh, settings.microbatches)
    _check_head(plan, learner)
    # Nothing edits a user's code while it trains, so there is nothing to check yet.
    check_code = (lambda module: None) if plan.learns_with_own_code else None
    setup = TrainSetup(
        structure=nnx.graphdef(learner),
        start=start,
        inference=Inference(mesh, plan.block_size, plan.task.num_classes, check_code),
        optimizer=dataclasses.replace(plan.optimizer, points=points.marked_in(learner)),
        microbatches=settings.microbatches,
        on_device=settings.on_device,
        deterministic=settings.deterministic,
        validate_every_epochs=1 if settings.lowest_loss_after else settings.validate_every_epochs,
        identity=identity,
    )
    kind = on_pairs if plan.supervision.finds_clusters else on_labels
    return setup, kind.stages(plan, learner, setup)


def _check_head(plan: Plan, learner: Learner) -> None:
    loss = f'the loss "{plan.loss.name}"'
    has_weights = bool(heads.names_in(learner.objective))
    if plan.settings.shards > 1 and not has_weights:
        raise UserError(
            f"head.shards has no effect, since {loss} has no weights from task.class_weights."
        )
    may_sample = has_weights and getattr(learner.objective, "allows_sampling", False)
    if plan.settings.sample_fraction < 1 and not may_sample:
        raise UserError(f"head.sample_fraction has no effect, since {loss} needs every class.")


def _identity(plan: Plan, manifest: Manifest, unit: np.ndarray, mesh: Mesh) -> Hashable | None:
    """A key for reusing the compiled steps, or None if a user's code has a part in them.

    The seed is in the state and the rate is an argument, so a sweep over those compiles once.
    """
    if manifest.probes:
        return None
    parts = plan.model, plan.loss, plan.regularizers, plan.augmentation, plan.optimizer
    learning = dataclasses.replace(plan.settings.learning, seed=0)
    data = manifest.splits_fingerprint, plan.task, unit.tobytes(), plan.settings.on_device
    return parts, learning, data, mesh
