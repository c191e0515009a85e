"""The one stage of a run on labels: its loss, its batches and its quick validation."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from hyperspace_jax.data.dataset import Split
from hyperspace_jax.distributed import meshes
from hyperspace_jax.errors import UserError
from hyperspace_jax.evaluation.extras.retrieval import has_matches, retrieved
from hyperspace_jax.geometry import spaces
from hyperspace_jax.objectives import outcomes, wrappers
from hyperspace_jax.objectives.spaces import ball_curvature_of
from hyperspace_jax.runs import sampling
from hyperspace_jax.runs.plan import Plan
from hyperspace_jax.training import batch_losses
from hyperspace_jax.training.selection import VALIDATION
from hyperspace_jax.training.stages import Stage, TrainSetup
from hyperspace_jax.training.state import Learner
from hyperspace_jax.training.validation import Validation

_MAX_QUERIES = 5_000  # During training. The final evaluation takes all.


def stages(plan: Plan, learner: Learner, setup: TrainSetup) -> list[Stage]:
    dataset, validation = plan.dataset, None
    augment = plan.augmentation.augmenter(
        dataset.train.inputs, learner.encoder.input_unit(), integers=dataset.integers
    )
    wrap = _wrapping(plan, setup.inference.mesh)
    loss = batch_losses.on_labels(plan.loss.name, plan.task, augment, wrap, setup.microbatches)
    if dataset.val and dataset.val.is_labelled:
        by_accuracy = plan.validates_by_accuracy
        validation = _by_accuracy(dataset.val) if by_accuracy else _by_retrieval(plan, dataset.val)
    batches = sampling.batches_for(plan, learner.objective)
    return [setup.stage(loss, batches, range(plan.steps), validation=validation)]


def _wrapping(plan: Plan, mesh: Mesh) -> Any:
    """A function that wraps the objective. It holds no data, which cached programs would keep."""
    settings, task, mixing = plan.settings.learning, plan.task, plan.augmentation
    if settings.label_smoothing and not plan.supervision.predicts_classes:
        raise UserError(
            f'label_smoothing needs a loss that predicts classes, and "{plan.loss.name}" does not. '
            "Leave it out."
        )

    def wrap(checked: wrappers.Checked) -> wrappers.Wrapper:
        objective: wrappers.Wrapper = wrappers.PartialFC(checked, settings.sample_fraction, mesh)
        if settings.label_smoothing:
            objective = wrappers.LabelSmoothing(
                objective, settings.label_smoothing, task.num_classes
            )
        if settings.class_weighting != "none":
            objective = wrappers.ClassWeighting(objective, task.class_counts)
        if mixing.mixup or mixing.cutmix:
            objective = wrappers.Mixing(objective, mixing.mixup, mixing.cutmix)
        return objective

    return wrap


def _by_accuracy(split: Split) -> Validation:
    def metrics(found: outcomes.Outcomes) -> dict[str, float]:
        return {VALIDATION + name: v for name, v in outcomes.metrics(found, split.labels).items()}

    return Validation(_classified, (split.inputs, split.labels), metrics)


def _classified(learner: Learner, block: Any, mesh: Mesh) -> outcomes.Outcomes:
    embedded = learner.encoder(block[0]), block[1]
    embedded = jax.lax.with_sharding_constraint(embedded, meshes.beside_classes(mesh))
    return outcomes.of(learner.objective, embedded)


def _by_retrieval(plan: Plan, split: Split) -> Validation | None:
    asked = plan.settings

    def metrics(found: tuple[np.ndarray, np.ndarray]) -> dict[str, float]:
        (embeddings, of_loss), distance = found, dict[str, Any](metric=asked.metric)
        if not np.isfinite(embeddings).all():
            return {"val/map@r": math.nan}
        if asked.metric in spaces.HYPERBOLIC:
            c = of_loss[0] or asked.ball.curvature_for(embeddings)
            distance["c"] = float(asked.curvature or spaces.from_ball(c, asked.metric))
        scores = retrieved(Split(embeddings, split.labels), most_queries=_MAX_QUERIES, **distance)
        return {VALIDATION + name: value for name, value in scores.items()}

    return Validation(_embedded, split.inputs, metrics) if has_matches(split) else None


def _embedded(learner: Learner, block: Any, mesh: Mesh) -> tuple[jax.Array, jax.Array]:
    c = ball_curvature_of(learner.objective)
    return learner.encoder(block), jnp.full(len(block), 0.0 if c is None else c)
