"""Objectives that predict by the smallest angle."""

import jax
from flax import nnx

from hyperspace_jax import losses
from hyperspace_jax.errors import require
from hyperspace_jax.geometry import sphere
from hyperspace_jax.objectives.protocol import Batch, Objective, Task


class NormFace(Objective):
    """Softmax on scaled cosines."""

    def __init__(self, task: Task, rngs: nnx.Rngs, *, scale: float = 20.0) -> None:
        require(scale > 0, "loss.scale", scale, "above 0")
        self.weights = task.class_weights(rngs)
        self.scale = scale

    def loss(self, batch: Batch) -> jax.Array:
        return losses.normface(batch.embeddings, self.weights[...], batch.labels, scale=self.scale)

    def scores(self, embeddings: jax.Array) -> jax.Array:
        return self.scale * sphere.pairwise_cosine(embeddings, self.weights[...])
