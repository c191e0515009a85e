"""The prototypical loss as an objective."""

import jax
from flax import nnx

from hyperspace_jax import losses
from hyperspace_jax.models.task import Task
from hyperspace_jax.objectives.protocol import Batch, Objective
from hyperspace_jax.registry.limits import Count


class Prototypical(Objective):
    """Classifies a batch's queries by the means of its support examples."""

    predicts_classes = False

    def __init__(self, task: Task, rngs: nnx.Rngs, *, shots: Count = 1) -> None:
        self.shots = shots

    def loss(self, batch: Batch) -> jax.Array:
        return losses.prototypical(batch.embeddings, batch.labels, shots=self.shots)
