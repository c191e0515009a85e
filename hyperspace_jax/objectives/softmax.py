"""Objectives that predict by the largest inner product."""

import jax
import jax.numpy as jnp
from flax import nnx

from hyperspace_jax import losses
from hyperspace_jax.geometry import sphere
from hyperspace_jax.geometry.numerics import inner_products
from hyperspace_jax.models.task import Task
from hyperspace_jax.objectives.protocol import Batch, Objective
from hyperspace_jax.registry.limits import Count, Fraction, NotNegative, Positive


class CrossEntropy(Objective):
    """Softmax cross-entropy on a linear layer."""

    allows_sampling = True

    def __init__(self, task: Task, rngs: nnx.Rngs, *, bias: bool = True) -> None:
        self.weights = task.class_weights(rngs)
        self.bias = task.per_class(0.0) if bias else None

    def loss(self, batch: Batch) -> jax.Array:
        bias = None if self.bias is None else self.bias[...]
        arguments = batch.embeddings, self.weights[...], batch.labels
        return losses.cross_entropy(*arguments, bias=bias, precision=batch.precision)

    def scores(self, embeddings: jax.Array) -> jax.Array:
        logits = inner_products(embeddings, self.weights[...])
        return logits if self.bias is None else logits + self.bias[...]

    def head(self) -> tuple[jax.Array, jax.Array | None]:
        return self.weights[...], None if self.bias is None else self.bias[...]


class LogitNorm(CrossEntropy):
    """Cross-entropy on logits of one length. It predicts by the plain logits, as in the paper."""

    allows_sampling = False

    def __init__(self, task: Task, rngs: nnx.Rngs, *, temperature: Positive = 0.04) -> None:
        super().__init__(task, rngs)
        self.temperature = temperature

    def loss(self, batch: Batch) -> jax.Array:
        weights, bias = self.head()
        return losses.logit_norm(
            batch.embeddings,
            weights,
            batch.labels,
            bias=bias,
            temperature=self.temperature,
            precision=batch.precision,
        )


class _Unbiased(Objective):
    allows_sampling = True

    def __init__(self, task: Task, rngs: nnx.Rngs) -> None:
        self.weights = task.class_weights(rngs)

    def scores(self, embeddings: jax.Array) -> jax.Array:
        return inner_products(embeddings, self.head()[0])

    def head(self) -> tuple[jax.Array, None]:
        return self.weights[...], None


class VirtualSoftmax(_Unbiased):
    """Softmax with one more, virtual, negative class."""

    def loss(self, batch: Batch) -> jax.Array:
        arguments = batch.embeddings, self.weights[...], batch.labels
        return losses.virtual_softmax(*arguments, precision=batch.precision)


class LargeMarginSoftmax(_Unbiased):
    """L-Softmax. The margin's share rises evenly from 0 to `blend` over `anneal_steps`.

    At full strength from the start, shrinking every embedding is the easiest way to lower the loss.
    """

    _formula = staticmethod(losses.large_margin_softmax)

    def __init__(
        self,
        task: Task,
        rngs: nnx.Rngs,
        *,
        margin: Count = 4,
        blend: Fraction = 1 / 6,
        anneal_steps: Count = 1000,
    ) -> None:
        super().__init__(task, rngs)
        self.margin, self.blend, self.anneal_steps = margin, blend, anneal_steps

    def loss(self, batch: Batch) -> jax.Array:
        blend = self.blend * jnp.minimum((batch.step + 1) / self.anneal_steps, 1)
        arguments = batch.embeddings, self.weights[...], batch.labels
        return self._formula(*arguments, margin=self.margin, blend=blend, precision=batch.precision)


class SphereFace(LargeMarginSoftmax):
    """L-Softmax with class weights of length 1."""

    _formula = staticmethod(losses.sphereface)

    def head(self) -> tuple[jax.Array, None]:
        return sphere.normalize(self.weights[...]), None


class NoisySoftmax(_Unbiased):
    """Softmax whose true logit is lowered at random, by more where the angle is wide."""

    def __init__(self, task: Task, rngs: nnx.Rngs, *, noise: NotNegative = 0.1**0.5) -> None:
        super().__init__(task, rngs)
        self.noise = noise

    def loss(self, batch: Batch) -> jax.Array:
        arguments = batch.embeddings, self.weights[...], batch.labels
        return losses.noisy_softmax(
            *arguments, key=batch.key, noise=self.noise, precision=batch.precision
        )


class Center(CrossEntropy):
    """Cross-entropy, plus λ times the pull to learnt centres, which the optimiser trains."""

    def __init__(self, task: Task, rngs: nnx.Rngs, *, center_weight: NotNegative = 0.003) -> None:
        super().__init__(task, rngs)
        self.centers = jax.tree.map(jnp.zeros_like, self.weights)
        self.center_weight = center_weight

    def loss(self, batch: Batch) -> jax.Array:
        pull = losses.center(batch.embeddings, self.centers[...], batch.labels)
        return super().loss(batch) + self.center_weight * pull


class OrthogonalProjection(CrossEntropy):
    """Cross-entropy, plus a term that aligns each class and sets classes at right angles."""

    def __init__(
        self,
        task: Task,
        rngs: nnx.Rngs,
        *,
        projection_weight: NotNegative = 1.0,
        gamma: NotNegative = 0.5,
    ) -> None:
        super().__init__(task, rngs)
        self.projection_weight, self.gamma = projection_weight, gamma

    def loss(self, batch: Batch) -> jax.Array:
        term = losses.orthogonal_projection(batch.embeddings, batch.labels, gamma=self.gamma)
        return super().loss(batch) + self.projection_weight * term
