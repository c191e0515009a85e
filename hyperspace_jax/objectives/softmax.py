"""Objectives that predict by the largest inner product."""

import jax
import jax.numpy as jnp
from flax import nnx

from hyperspace_jax import losses
from hyperspace_jax.geometry.numerics import inner_products
from hyperspace_jax.objectives.protocol import Batch, Objective, Task


class CrossEntropy(Objective):
    """Softmax cross-entropy on a linear layer."""

    def __init__(self, task: Task, rngs: nnx.Rngs, *, bias: bool = True) -> None:
        self.weights = task.class_weights(rngs)
        self.bias = nnx.Param(jnp.zeros(task.num_classes, jnp.float32)) if bias else None

    def loss(self, batch: Batch) -> jax.Array:
        bias = None if self.bias is None else self.bias[...]
        return losses.cross_entropy(batch.embeddings, self.weights[...], batch.labels, bias=bias)

    def scores(self, embeddings: jax.Array) -> jax.Array:
        logits = inner_products(embeddings, self.weights[...])
        return logits if self.bias is None else logits + self.bias[...]

    def head(self) -> tuple[jax.Array, jax.Array | None]:
        return self.weights[...], None if self.bias is None else self.bias[...]


class VirtualSoftmax(Objective):
    """Softmax with one more, virtual, negative class."""

    def __init__(self, task: Task, rngs: nnx.Rngs) -> None:
        self.weights = task.class_weights(rngs)

    def loss(self, batch: Batch) -> jax.Array:
        return losses.virtual_softmax(batch.embeddings, self.weights[...], batch.labels)

    def scores(self, embeddings: jax.Array) -> jax.Array:
        return inner_products(embeddings, self.weights[...])

    def head(self) -> tuple[jax.Array, None]:
        return self.weights[...], None
