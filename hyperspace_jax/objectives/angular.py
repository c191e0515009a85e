"""Objectives that predict by the smallest angle."""

import math
from collections.abc import Mapping

import jax
import jax.numpy as jnp
from flax import nnx
from scipy import optimize, special

from hyperspace_jax import losses
from hyperspace_jax.geometry import sphere
from hyperspace_jax.losses.binary import adjusted
from hyperspace_jax.losses.conventions import AcuteAngle, AtLeastOne, CosineMargin
from hyperspace_jax.models.task import Task
from hyperspace_jax.objectives.protocol import Batch, Objective
from hyperspace_jax.registry.limits import BelowOne, Between, Positive


class NormFace(Objective):
    """Softmax on scaled cosines."""

    allows_sampling = True

    def __init__(self, task: Task, rngs: nnx.Rngs, *, scale: Positive = 20.0) -> None:
        self.weights = task.class_weights(rngs)
        self.scale = scale

    def loss(self, batch: Batch) -> jax.Array:
        arguments = batch.embeddings, self.weights[...], batch.labels
        return losses.normface(*arguments, scale=self.scale, precision=batch.precision)

    def scores(self, embeddings: jax.Array) -> jax.Array:
        return self.scale * sphere.pairwise_cosine(embeddings, self.weights[...])


class CosFace(NormFace):
    """NormFace with a margin on the true cosine."""

    def __init__(
        self, task: Task, rngs: nnx.Rngs, *, margin: CosineMargin = 0.35, scale: Positive = 64.0
    ) -> None:
        super().__init__(task, rngs, scale=scale)
        self.margin = margin

    def loss(self, batch: Batch) -> jax.Array:
        arguments = batch.embeddings, self.weights[...], batch.labels
        return losses.cosface(
            *arguments, margin=self.margin, scale=self.scale, precision=batch.precision
        )


class ArcFace(NormFace):
    """NormFace with a margin on the true angle."""

    def __init__(
        self, task: Task, rngs: nnx.Rngs, *, margin: AcuteAngle = 0.5, scale: Positive = 64.0
    ) -> None:
        super().__init__(task, rngs, scale=scale)
        self.margin = margin

    def loss(self, batch: Batch) -> jax.Array:
        arguments = batch.embeddings, self.weights[...], batch.labels
        return losses.arcface(
            *arguments, margin=self.margin, scale=self.scale, precision=batch.precision
        )


class SphereFace2(NormFace):
    """One binary task per class, with a shared, learnt bias."""

    def __init__(
        self,
        task: Task,
        rngs: nnx.Rngs,
        *,
        margin: BelowOne = 0.4,
        scale: Positive = 40.0,
        positive_weight: Between = 0.7,
        power: AtLeastOne = 3.0,
    ) -> None:
        super().__init__(task, rngs, scale=scale)
        self.margin, self.positive_weight, self.power = margin, positive_weight, power
        self.bias = nnx.Param(jnp.float32(self._resting_bias(task.num_classes)))

    def loss(self, batch: Batch) -> jax.Array:
        return losses.sphereface2(
            batch.embeddings,
            self.weights[...],
            batch.labels,
            bias=self.bias[...],
            margin=self.margin,
            scale=self.scale,
            positive_weight=self.positive_weight,
            power=self.power,
            precision=batch.precision,
        )

    def logits(self, embeddings: jax.Array) -> jax.Array:
        cosines = sphere.pairwise_cosine(embeddings, self.weights[...])
        return self.scale * adjusted(cosines, self.power)

    def advice(self, metrics: Mapping[str, float]) -> str | None:
        classes, dim = self.weights.classes, self.weights.shape[1]
        if dim > 3 or classes <= 2 * dim or metrics["accuracy"] > 0.9:
            return None
        return (
            f"SphereFace2's margin needs wide angles, and {dim} dimensions have too little room "
            f"for {classes} classes. Raise model.embedding_dim."
        )

    def _resting_bias(self, classes: int) -> float:
        """The bias whose gradient is 0 when all cosines are, as they nearly are at the start."""
        shift = self.scale * self.margin
        odds = math.log(self.positive_weight / (1 - self.positive_weight) / (classes - 1))

        def imbalance(logit: float) -> float:
            return odds + special.log_expit(shift - logit) - special.log_expit(shift + logit)

        logit = optimize.brentq(imbalance, -shift - 50, shift + 50)
        return logit - self.scale * (2 * 0.5**self.power - 1)
