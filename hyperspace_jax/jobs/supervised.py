"""Training from labels: augment, embed, ask the objective, and add the regularisers."""

import dataclasses
import math
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from hyperspace_jax.data.dataset import Dataset, Split
from hyperspace_jax.distributed import meshes
from hyperspace_jax.errors import UserError
from hyperspace_jax.evaluation.classification import Classification, Classifier
from hyperspace_jax.evaluation.evaluator import Predictor
from hyperspace_jax.evaluation.extras.retrieval import retrieved
from hyperspace_jax.io.outputs import OutputFolder
from hyperspace_jax.jobs import sampling
from hyperspace_jax.jobs.augmenting import Augmenter, make_augmenter
from hyperspace_jax.jobs.supervision import Lazy, Supervision, steps_for
from hyperspace_jax.objectives import Batch, Task, heads, outcomes
from hyperspace_jax.objectives.spaces import curvature_of
from hyperspace_jax.options.manifest import Manifest
from hyperspace_jax.options.table import DEFAULTS, Config
from hyperspace_jax.training.selection import VALIDATION, fitted_value
from hyperspace_jax.training.stages import Phase
from hyperspace_jax.training.state import Learner
from hyperspace_jax.training.step import LossFunction, Metrics
from hyperspace_jax.training.validation import Validation

_MIN_STEPS = 800


class FromLabels(Supervision):
    name, evaluator = "labels", Classification()

    def check(self, config: Config) -> None:
        unused = (
            name for name in DEFAULTS if name.startswith(("pairs.", "clusters.", "pretrain."))
        )
        config.refuse_unless_default(unused, why_no_pairs(config))

    def selects_by(self, manifest: Manifest) -> str:
        return "val/map@r" if self.retrieves or manifest.validates_unseen else "val/accuracy"

    def phases(
        self, manifest: Manifest, dataset: Dataset, learner: Learner, mesh: Mesh
    ) -> list[Phase]:
        config, inputs, validation = manifest.config, dataset.train.inputs, None
        batches = sampling.batches_for(config, dataset.train, learner.objective.views)
        if dataset.val and dataset.val.is_labelled:
            by_accuracy = self.selects_by(manifest) == "val/accuracy"
            validation = (_by_accuracy if by_accuracy else _by_retrieval)(manifest, dataset.val)
        only = Phase(
            loss=_make_loss(manifest, make_augmenter(config, learner.encoder, inputs), mesh),
            batches=batches,
            steps=steps_for(config, batches, least=_MIN_STEPS),
            is_validated=True,
            validation=validation,
        )
        return [only]

    def predictor(
        self, manifest: Manifest, objective: Lazy, mesh: Mesh, stored: OutputFolder | None
    ) -> Predictor:
        temperature = fitted_value("temperature", stored.results() if stored else None)
        return Classifier(
            objective(), manifest.inference(mesh), manifest.classes, manifest.tree, temperature
        )


def why_no_pairs(config: Config) -> str:
    return f'the loss "{config.loss.name}" learns from labels. Use a sphere_pair recipe.'


def _by_accuracy(manifest: Manifest, split: Split) -> Validation:
    def metrics(found: outcomes.Outcomes) -> dict[str, float]:
        return {VALIDATION + name: v for name, v in outcomes.metrics(found, split.labels).items()}

    return Validation(_classified, (split.inputs, split.labels), metrics)


def _classified(learner: Learner, block: Any, mesh: Mesh) -> outcomes.Outcomes:
    embedded = learner.encoder(block[0]), block[1]
    embedded = jax.lax.with_sharding_constraint(embedded, meshes.beside_classes(mesh))
    return outcomes.of(learner.objective, embedded)


def _by_retrieval(manifest: Manifest, split: Split) -> Validation | None:
    asked = manifest.config.evaluation

    def metrics(found: tuple[np.ndarray, np.ndarray]) -> dict[str, float]:
        (embeddings, of_loss), distance = found, dict[str, Any](metric=asked.metric)
        if not np.isfinite(embeddings).all():
            return {"val/map@r": math.nan}
        if asked.metric == "poincare":
            c = asked.curvature or of_loss[0] or manifest.task.ball.curvature_for(embeddings)
            distance["c"] = float(c)
        scores = retrieved(Split(embeddings, split.labels), **distance)
        return {VALIDATION + name: value for name, value in scores.items()}

    has_queries = np.bincount(split.labels).max() > 1
    return Validation(_embedded, split.inputs, metrics) if has_queries else None


def _embedded(learner: Learner, block: Any, mesh: Mesh) -> tuple[jax.Array, jax.Array]:
    c = curvature_of(learner.objective)
    return learner.encoder(block), jnp.full(len(block), 0.0 if c is None else c)


def _make_loss(manifest: Manifest, augment: Augmenter, mesh: Mesh) -> LossFunction:
    config, task = manifest.config, manifest.task

    def loss(
        learner: Learner, fed: dict[str, jax.Array], key: jax.Array, step: jax.Array
    ) -> tuple[jax.Array, Metrics]:
        augment_key, model_key, loss_key = jax.random.split(key, 3)
        inputs = augment(augment_key, fed["inputs"])
        batch = Batch(
            embeddings=learner.encoder(inputs, model_key),
            labels=fed["labels"],
            inputs=inputs,
            key=loss_key,
            step=step,
            precision=config.compute_dtype,
        )
        objective, seen = heads.partial_fc(
            learner.objective, batch, config.head.sample_fraction, mesh
        )
        losses = objective.loss(seen)
        _check_objective(config.loss.name, learner, batch, losses, task)
        if not len(manifest.classes):
            batch = dataclasses.replace(batch, labels=cast(Any, None))
        total, logged = learner.regularizers.added_to(jnp.mean(losses), batch)
        c = curvature_of(objective)
        return total, logged | ({} if c is None else {"curvature/loss": c})

    return loss


def _check_objective(
    name: str, learner: Learner, batch: Batch, losses: jax.Array, task: Task
) -> None:
    """Runs while the step is traced, so a faulty plug-in fails before training."""
    size = len(batch.labels)
    if not isinstance(losses, jax.Array) or losses.shape not in ((), (size,)):
        found = f"shape {losses.shape}" if hasattr(losses, "shape") else repr(losses)
        raise UserError(
            f'The loss "{name}" returned {found}. Return one value per example, ({size},).'
        )
    if not learner.objective.predicts_classes:
        return
    scores = jax.eval_shape(learner.objective.scores, batch.embeddings)
    if scores.shape != (size, task.num_classes):
        raise UserError(
            f'The loss "{name}" gives class scores of shape {scores.shape}, not (examples, '
            "classes). A plain function must return one loss per example, not their mean."
        )
