"""What a step differentiates: from a batch to one loss, on labels or on pairs."""

import dataclasses
import itertools
from collections.abc import Callable, Mapping
from typing import Any, cast

import jax

from hyperspace_jax.data.augmenting import Augmenter
from hyperspace_jax.data.batches import EXTRA
from hyperspace_jax.errors import UserError
from hyperspace_jax.models.task import Task
from hyperspace_jax.objectives import Batch, PairObjective, wrappers
from hyperspace_jax.objectives.pair_protocol import assigns_clusters
from hyperspace_jax.objectives.protocol import Extras
from hyperspace_jax.objectives.spaces import curvature_of
from hyperspace_jax.training import microbatches
from hyperspace_jax.training.state import Learner
from hyperspace_jax.training.step import LossFunction, Metrics

Fed = dict[str, jax.Array]  # A batch's arrays, by the name of their table.


def on_labels(
    name: str,
    task: Task,
    augment: Augmenter,
    wrap: Callable[[wrappers.Checked], wrappers.Wrapper],
    parts: int,
) -> LossFunction:
    """`wrap` adds any class sampling, smoothing, weighting and mixing to the loss `name`."""

    def loss(learner: Learner, fed: Fed, key: jax.Array, step: jax.Array) -> tuple[Any, Metrics]:
        augment_key, model_key, loss_key = jax.random.split(key, 3)
        batch = Batch(
            embeddings=cast(Any, None),
            labels=fed["labels"],
            inputs=augment(augment_key, fed["inputs"]),
            key=loss_key,
            step=step,
            precision=task.compute_dtype,
            extras=Extras({n.removeprefix(EXTRA): fed[n] for n in fed if n.startswith(EXTRA)}),
        )
        checked = wrappers.Checked(learner.objective, name, task.num_classes)
        objective = wrap(checked)
        batch = objective.forward(_in_training(learner.encoder, model_key, parts), batch)
        losses, terms = objective.loss(batch)
        checked.check_scores(batch.embeddings)
        if not task.num_classes:
            batch = dataclasses.replace(batch, labels=cast(Any, None))
        total, logged = learner.regularizers.added_to(losses.mean(), batch)
        if (c := curvature_of(learner.objective)) is not None:
            logged["curvature/loss"] = c
        return total, _with_terms(logged, terms, name)

    return loss


def on_pairs(name: str, task: Task, augment: Augmenter, parts: int) -> LossFunction:
    """The loss on pairs. Each comes with further examples, for the terms that are not on pairs."""

    def loss(learner: Learner, fed: Fed, key: jax.Array, step: jax.Array) -> tuple[Any, Metrics]:
        augment_key, model_key, loss_key = jax.random.split(key, 3)
        inputs = fed["inputs"]
        augmented = augment(augment_key, ungrouped(inputs))
        embeddings = microbatches.embedded(learner.encoder, augmented, model_key, parts)
        embeddings = embeddings.reshape(*inputs.shape[:2], -1)
        targets = jax.lax.collapse(learner.encoder.standardized(ungrouped(inputs[:, 2:])), 1)
        of_pairs, of_examples = pair_terms(
            learner.objective, name, task, embeddings, fed["linked"], targets, loss_key
        )
        drawn = Batch(
            embeddings=ungrouped(embeddings[:, 2:]),
            labels=cast(Any, None),
            inputs=ungrouped(augmented.reshape(inputs.shape)[:, 2:]),
            key=loss_key,
            step=step,
        )
        total, logged = learner.regularizers.added_to(of_pairs.mean() + of_examples, drawn)
        return total, {"loss/pairs": of_pairs.mean(), **logged}

    return loss


def pair_terms(
    objective: PairObjective,
    name: str,
    task: Task,
    embeddings: jax.Array,
    linked: jax.Array,
    targets: jax.Array,
    key: jax.Array,
) -> tuple[jax.Array, jax.Array]:
    """The loss of each pair and the term on examples, from `[pairs, 2 + others, dim]` embeddings.

    Their shapes are checked as the step is traced, so a fault shows before training.
    """

    def check(method: str, value: object, shape: tuple[int | None, ...]) -> None:
        if getattr(value, "shape", None) != shape:
            found = f"shape {value.shape}" if hasattr(value, "shape") else repr(value)
            raise UserError(
                f'{method} of the loss "{name}" returned {found}. Return shape {shape}.'
            )

    of_pairs = objective.pair_loss(embeddings[:, 0], embeddings[:, 1], linked)
    of_examples = objective.example_loss(ungrouped(embeddings[:, 2:]), targets, key)
    check("pair_loss", of_pairs, (len(linked),))
    check("example_loss", of_examples, ())
    if assigns_clusters(type(objective)):
        flat = ungrouped(embeddings)
        check("scores", jax.eval_shape(objective.scores, flat), (len(flat), task.num_clusters))
    return of_pairs, of_examples


def ungrouped(grouped: jax.Array) -> jax.Array:
    return jax.lax.collapse(grouped, 0, 2)


def _in_training(encoder: Any, key: jax.Array, parts: int) -> wrappers.Encode:
    """The encoder as a function of its inputs. Each call gets another key."""
    calls = itertools.count()
    return lambda inputs: microbatches.embedded(
        encoder, inputs, jax.random.fold_in(key, n + 2**16) if (n := next(calls)) else key, parts
    )


def _with_terms(logged: Metrics, terms: Mapping[str, jax.Array], name: str) -> Metrics:
    for term in (term for term in terms if f"loss/{term}" in logged):
        raise UserError(
            f'The loss "{name}" logs "{term}", but the regularisers log loss/{term}. Rename it.'
        )
    return logged | {f"loss/{term}": value for term, value in terms.items()}
