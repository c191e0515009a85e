"""Training from labels: augment, embed, ask the objective, and add the tree terms."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from hyperspace_jax.config import options
from hyperspace_jax.data.batches import ShuffledBatches
from hyperspace_jax.data.dataset import Dataset, Split
from hyperspace_jax.distributed import meshes
from hyperspace_jax.errors import UserError
from hyperspace_jax.evaluation import classification, outputs
from hyperspace_jax.jobs.augmenting import Augmenter, crops_on_host
from hyperspace_jax.jobs.learner import Inference, Learner
from hyperspace_jax.objectives import Batch, Task, heads
from hyperspace_jax.runs.folder import Manifest
from hyperspace_jax.training.phase import Phase, steps_for
from hyperspace_jax.training.step import LossFunction, Metrics
from hyperspace_jax.training.validation import Validation

_LEAST_STEPS = 800


def phases(
    manifest: Manifest, dataset: Dataset, learner: Learner, augment: Augmenter, inference: Inference
) -> list[Phase]:
    settings = manifest.settings
    batches = ShuffledBatches(
        dataset.train,
        batch_size=settings["batch_size"],
        seed=settings["seed"],
        views=learner.objective.views,
        crop_area=settings["augment.crop_area"] if crops_on_host(dataset.train.inputs) else None,
    )
    only = Phase(
        loss=_make_loss(manifest, augment, inference.mesh),
        batches=batches,
        steps=steps_for(settings, batches, least=_LEAST_STEPS),
        is_validated=True,
        validation=_validation(dataset.val) if dataset.val else None,
    )
    return [only]


def _validation(split: Split) -> Validation:
    def metrics(found: classification.Outcomes) -> dict[str, float]:
        return outputs.as_validation(classification.metrics(found, split.labels))

    return Validation(_classified, (split.inputs, split.labels), metrics)


def _classified(learner: Learner, block: Any, mesh: Mesh) -> classification.Outcomes:
    embedded = learner.encoder(block[0]), block[1]
    embedded = jax.lax.with_sharding_constraint(embedded, meshes.beside_classes(mesh))
    return classification.outcomes(learner.objective, embedded)


def _make_loss(manifest: Manifest, augment: Augmenter, mesh: Mesh) -> LossFunction:
    settings, task = manifest.settings, manifest.task
    tree_terms = options.chosen(settings, "tree_loss")

    def loss(
        learner: Learner, rows: dict[str, jax.Array], key: jax.Array, step: jax.Array
    ) -> tuple[jax.Array, Metrics]:
        augment_key, model_key, loss_key = jax.random.split(key, 3)
        inputs = augment(augment_key, rows["inputs"])
        batch = Batch(
            embeddings=learner.encoder(inputs, model_key),
            labels=rows["labels"],
            inputs=inputs,
            key=loss_key,
            step=step,
            precision=settings["compute_dtype"],
        )
        objective, seen = heads.facing(
            learner.objective, batch, settings["head.sample_fraction"], mesh
        )
        losses = objective.loss(seen)
        _check_objective(settings["loss.name"], learner, batch, losses, task)
        base = jnp.mean(losses)
        added, logged = tree_terms(batch, task.tree, manifest.ball)
        return base + added, logged and {"loss/base": base, **logged}

    return loss


def _check_objective(
    name: str, learner: Learner, batch: Batch, losses: jax.Array, task: Task
) -> None:
    """Runs while the step is traced, so a faulty plug-in fails before training."""
    rows = len(batch.labels)
    if not isinstance(losses, jax.Array) or losses.shape not in ((), (rows,)):
        found = f"shape {losses.shape}" if hasattr(losses, "shape") else repr(losses)
        raise UserError(
            f'The loss "{name}" returned {found}. Return one value per example, ({rows},).'
        )
    scores = jax.eval_shape(learner.objective.scores, batch.embeddings)
    if scores.shape != (rows, task.num_classes):
        raise UserError(
            f'The loss "{name}" gives class scores of shape {scores.shape}, not (examples, '
            "classes). A plain function must return one loss per example, not their mean."
        )
