"""Training from pairs: embed both ends and some further examples, and ask the objective."""

import math
import warnings
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from hyperspace_jax.clustering.assignment import sample
from hyperspace_jax.data.batches import PairBatches
from hyperspace_jax.data.dataset import Dataset
from hyperspace_jax.data.pairs import Pairs
from hyperspace_jax.errors import UserError
from hyperspace_jax.jobs import pretraining
from hyperspace_jax.jobs.augmenting import Augmenter
from hyperspace_jax.jobs.learner import Inference, Learner
from hyperspace_jax.objectives import PairObjective
from hyperspace_jax.objectives.pair_protocol import assigns_clusters
from hyperspace_jax.runs.folder import Manifest
from hyperspace_jax.training.phase import LEAST_EPOCHS, Phase, steps_for
from hyperspace_jax.training.step import LossFunction, Metrics
from hyperspace_jax.training.validation import Validation

_LEAST_STEPS = 2000
_START_ROWS = 10_000


def phases(
    manifest: Manifest, dataset: Dataset, learner: Learner, augment: Augmenter, inference: Inference
) -> list[Phase]:
    settings, inputs = manifest.settings, dataset.train.inputs
    assert dataset.pairs is not None
    pairs, held_out, seed = dataset.pairs.train, dataset.pairs.held_out, settings["seed"]
    if manifest.num_clusters and (advice := learner.objective.advice(manifest.num_clusters)):
        warnings.warn(advice, stacklevel=2)
    examples_per_pair = settings["pairs.examples_per_pair"] or math.ceil(len(inputs) / len(pairs))
    over_rows = LEAST_EPOCHS * len(inputs) // (settings["batch_size"] * examples_per_pair)
    batches = PairBatches(
        inputs,
        pairs,
        batch_size=settings["batch_size"],
        examples_per_pair=examples_per_pair,
        seed=seed,
    )

    def begin(learner: Learner) -> None:
        rows = sample(len(inputs), max(_START_ROWS, manifest.task.num_clusters or 0), seed)
        learner.objective.start(inference.embed(learner.encoder, inputs[rows]), seed)

    main = Phase(
        loss=_make_loss(settings["loss.name"], manifest.task.num_clusters, augment),
        batches=batches,
        steps=steps_for(settings, batches, least=max(_LEAST_STEPS, over_rows)),
        begin=None if type(learner.objective).start is PairObjective.start else begin,
        is_validated=True,
        validation=_validation(inputs, held_out) if len(held_out) else None,
    )
    return [*pretraining.phases(settings, learner, dataset.train), main]


def _make_loss(name: str, num_clusters: int | None, augment: Augmenter) -> LossFunction:
    def loss(
        learner: Learner, batch: dict[str, jax.Array], key: jax.Array, step: jax.Array
    ) -> tuple[jax.Array, Metrics]:
        augment_key, model_key, loss_key = jax.random.split(key, 3)
        inputs, objective = batch["inputs"], learner.objective
        flat = learner.encoder(augment(augment_key, _rows_of(inputs)), model_key)
        embeddings = flat.reshape(*inputs.shape[:2], -1)
        targets = jax.lax.collapse(learner.encoder.standardized(_rows_of(inputs[:, 2:])), 1)
        on_pairs = objective.pair_loss(embeddings[:, 0], embeddings[:, 1], batch["linked"])
        on_rows = objective.example_loss(_rows_of(embeddings[:, 2:]), targets, loss_key)
        _check_shape(name, "pair_loss", on_pairs, (len(inputs),))
        _check_shape(name, "example_loss", on_rows, ())
        if assigns_clusters(type(objective)):
            scores = jax.eval_shape(objective.scores, flat)
            _check_shape(name, "scores", scores, (len(flat), num_clusters))
        return on_pairs.mean() + on_rows, {"loss/pairs": on_pairs.mean()}

    return loss


def _rows_of(grouped: jax.Array) -> jax.Array:
    return jax.lax.collapse(grouped, 0, 2)


def _check_shape(name: str, method: str, value: object, shape: tuple[int | None, ...]) -> None:
    """Runs while the step is traced, so a faulty plug-in fails before training."""
    if getattr(value, "shape", None) != shape:
        found = f"shape {value.shape}" if hasattr(value, "shape") else repr(value)
        raise UserError(f'{method} of the loss "{name}" returned {found}. Return shape {shape}.')


def _validation(inputs: np.ndarray, pairs: Pairs) -> Validation:
    examples = inputs[pairs.rows], pairs.linked
    return Validation(_pair_losses, examples, lambda found: {"val/loss/pairs": float(found.mean())})


def _pair_losses(learner: Learner, block: Any, mesh: Mesh) -> jax.Array:
    inputs, linked = block
    ends = learner.encoder(_rows_of(inputs)).reshape(len(inputs), 2, -1)
    return learner.objective.pair_loss(ends[:, 0], ends[:, 1], linked)
