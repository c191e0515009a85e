"""An objective's predictions with their confidence, and the metrics that follow from them."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from hyperspace_jax import metrics
from hyperspace_jax.objectives import Objective

_TOP = 5


class Predictions(NamedTuple):
    best: np.ndarray  # [examples, up to 5] class indices, best first.
    confidence: np.ndarray  # [examples], the probability of the first.
    scaled_confidence: np.ndarray  # The same at the fitted temperature.

    def columns(
        self, labels: Sequence[object], names: Sequence[str]
    ) -> dict[str, Sequence[object]]:
        best = self.best[:, 0].tolist()
        columns: dict[str, Sequence[object]] = {"label": [labels[index] for index in best]}
        if tuple(names) != tuple(map(str, labels)):
            columns["name"] = [names[index] for index in best]
        return columns | {"confidence": self.scaled_confidence.astype(float).round(6).tolist()}

    def against(self, labels: np.ndarray, *, classes: int, is_scaled: bool) -> dict[str, float]:
        is_right = self.best == labels[:, None]
        found = {"top5_accuracy": float(is_right.any(axis=1).mean())} if classes > _TOP else {}
        found["ece"] = metrics.ece(self.confidence, is_right[:, 0])
        if is_scaled:
            found["ece/scaled"] = metrics.ece(self.scaled_confidence, is_right[:, 0])
        return found


def logits_of(objective: Objective, embeddings: jax.Array) -> jax.Array:
    return objective.logits(embeddings)


def probabilities(objective: Objective, embeddings: jax.Array, temperature: ArrayLike) -> jax.Array:
    logits = objective.logits(embeddings)
    return jax.nn.softmax((logits - logits.max(axis=1, keepdims=True)) / temperature)


def predict(
    objective: Objective, embeddings: jax.Array, temperature: ArrayLike
) -> tuple[jax.Array, ...]:
    return ranked(objective.scores(embeddings), objective.logits(embeddings), temperature)


@jax.jit
def ranked(scores: jax.Array, logits: jax.Array, temperature: ArrayLike) -> tuple[jax.Array, ...]:
    """The parts of `Predictions`. It only reduces over classes, so they may stay sharded."""
    classes, best = jnp.arange(scores.shape[1]), []
    for _ in range(min(_TOP, len(classes))):  # Ties go as in `argmax`, so the first is `predict`'s.
        best.append(scores.argmax(axis=1))
        scores = jnp.where(classes == best[-1][:, None], -jnp.inf, scores)
    is_best = classes == best[0][:, None]
    gaps = logits - logits.max(axis=1, keepdims=True)  # Huge logits would not survive the division.
    stated = (jax.nn.softmax(gaps / t).sum(axis=1, where=is_best) for t in (1, temperature))
    return jnp.stack(best, axis=1), *stated
