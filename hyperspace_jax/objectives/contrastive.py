"""Objectives that see two views of each example through a projection head."""

import dataclasses

import jax
import jax.numpy as jnp
from flax import nnx

from hyperspace_jax import losses
from hyperspace_jax.geometry import sphere
from hyperspace_jax.models.task import Task
from hyperspace_jax.objectives.protocol import Batch, Objective
from hyperspace_jax.objectives.softmax import CrossEntropy
from hyperspace_jax.registry.limits import BelowOne, Count, NotNegative, Positive


class _Projected(Objective):
    views = 2

    def __init__(self, task: Task, rngs: nnx.Rngs, dim: int) -> None:
        width = max(task.embedding_dim, dim)
        self.hidden = nnx.Linear(task.embedding_dim, width, rngs=rngs)
        self.output = nnx.Linear(width, dim, rngs=rngs)

    def projected(self, embeddings: jax.Array) -> jax.Array:
        return self.output(nnx.relu(self.hidden(embeddings)))


class SupCon(_Projected):
    """Supervised contrast of two views, through a projection head.

    The loss has no class weights. To predict, a linear probe learns alongside it, on standardised
    embeddings from which no gradient returns.
    """

    def __init__(
        self,
        task: Task,
        rngs: nnx.Rngs,
        *,
        temperature: Positive = 0.1,
        projection_dim: Count = 128,
    ) -> None:
        super().__init__(task, rngs, projection_dim)
        self.norm = nnx.BatchNorm(task.embedding_dim, momentum=0.9, use_bias=False, rngs=rngs)
        self.probe = CrossEntropy(task, rngs)
        self.temperature = temperature

    def loss(self, batch: Batch) -> jax.Array:
        projected = self.projected(batch.embeddings)
        contrast = losses.supcon(
            projected, batch.labels, temperature=self.temperature, precision=batch.precision
        )
        frozen = self.norm(jax.lax.stop_gradient(batch.embeddings), use_running_average=False)
        probing = self.probe.loss(dataclasses.replace(batch, embeddings=frozen)).mean()
        # The probe gets its gradient, and the logged loss stays SupCon's own.
        return contrast + (probing - jax.lax.stop_gradient(probing))

    def scores(self, embeddings: jax.Array) -> jax.Array:
        return self.probe.scores(self.norm(embeddings, use_running_average=True))


class CIDER(_Projected):
    """Compact classes around dispersed prototypes, which are moving averages."""

    def __init__(
        self,
        task: Task,
        rngs: nnx.Rngs,
        *,
        temperature: Positive = 0.1,
        compactness_weight: NotNegative = 2.0,
        momentum: BelowOne = 0.5,
        projection_dim: Count = 128,
    ) -> None:
        super().__init__(task, rngs, projection_dim)
        self.prototypes = nnx.Variable(jnp.zeros((task.num_classes, projection_dim), jnp.float32))
        self.temperature, self.compactness_weight = temperature, compactness_weight
        self.momentum = momentum

    def loss(self, batch: Batch) -> jax.Array:
        arguments = self.projected(batch.embeddings), self.prototypes[...], batch.labels
        self.prototypes[...] = losses.cider_prototypes(*arguments, momentum=self.momentum)
        return losses.cider(
            *arguments,
            temperature=self.temperature,
            compactness_weight=self.compactness_weight,
            momentum=self.momentum,
            precision=batch.precision,
        )

    def scores(self, embeddings: jax.Array) -> jax.Array:
        cosines = sphere.pairwise_cosine(self.projected(embeddings), self.prototypes[...])
        return cosines / self.temperature
