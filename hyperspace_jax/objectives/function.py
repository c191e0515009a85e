"""Makes an objective of a plain function."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from hyperspace_jax.models.task import Task
from hyperspace_jax.objectives.protocol import Batch, Objective


class FunctionObjective(Objective):
    """Trains `function(embeddings, weights, labels, **options) -> [examples]`."""

    def __init__(
        self, function: Callable[..., jax.Array], task: Task, rngs: nnx.Rngs, /, **options: Any
    ) -> None:
        self.weights = task.class_weights(rngs)
        self.function = nnx.static(function)
        self.options = tuple(options.items())

    def loss(self, batch: Batch) -> jax.Array:
        return self._losses(batch.embeddings, batch.labels)

    def scores(self, embeddings: jax.Array) -> jax.Array:
        """Predicts the label that would cost least: the one rule that suits every loss."""

        def score(label: jax.Array) -> jax.Array:
            return -self._losses(embeddings, jnp.full(len(embeddings), label))

        return jax.lax.map(score, jnp.arange(len(self.weights[...]), dtype=jnp.int32)).T

    def ignores_classes(self) -> bool:
        """Whether it only compares examples with each other, so that `scores` would all tie."""
        drawn = np.random.default_rng(0).normal(size=(8, self.weights.shape[1]))
        embeddings = jnp.asarray(drawn, jnp.float32)
        first, second = (self._losses(embeddings, jnp.full(8, label)) for label in (0, 1))
        return np.array_equal(first, second, equal_nan=True)

    def _losses(self, embeddings: jax.Array, labels: jax.Array) -> jax.Array:
        return self.function(embeddings, self.weights[...], labels, **dict(self.options))
