"""SupCon as an objective."""

import dataclasses

import jax
from flax import nnx

from hyperspace_jax import losses
from hyperspace_jax.models.task import Task
from hyperspace_jax.objectives.protocol import Batch, Objective
from hyperspace_jax.objectives.softmax import CrossEntropy
from hyperspace_jax.registry.limits import Count, Positive


class SupCon(Objective):
    """Supervised contrast of two views, through a projection head.

    The loss has no class weights. To predict, a linear probe learns alongside it, on standardised
    embeddings from which no gradient returns.
    """

    views = 2

    def __init__(
        self,
        task: Task,
        rngs: nnx.Rngs,
        *,
        temperature: Positive = 0.1,
        projection_dim: Count = 128,
    ) -> None:
        width = max(task.embedding_dim, projection_dim)
        self.hidden = nnx.Linear(task.embedding_dim, width, rngs=rngs)
        self.output = nnx.Linear(width, projection_dim, rngs=rngs)
        self.norm = nnx.BatchNorm(task.embedding_dim, momentum=0.9, use_bias=False, rngs=rngs)
        self.probe = CrossEntropy(task, rngs)
        self.temperature = temperature

    def loss(self, batch: Batch) -> jax.Array:
        projected = self.output(nnx.relu(self.hidden(batch.embeddings)))
        contrast = losses.supcon(
            projected, batch.labels, temperature=self.temperature, precision=batch.precision
        )
        frozen = self.norm(jax.lax.stop_gradient(batch.embeddings), use_running_average=False)
        probing = self.probe.loss(dataclasses.replace(batch, embeddings=frozen)).mean()
        # The probe gets its gradient, and the logged loss stays SupCon's own.
        return contrast + (probing - jax.lax.stop_gradient(probing))

    def scores(self, embeddings: jax.Array) -> jax.Array:
        return self.probe.scores(self.norm(embeddings, use_running_average=True))
