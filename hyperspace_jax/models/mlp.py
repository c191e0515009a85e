"""A multilayer perceptron."""

import itertools
import math

import jax
import jax.numpy as jnp
from flax import nnx

from hyperspace_jax.errors import require
from hyperspace_jax.models.task import Task
from hyperspace_jax.registry.limits import BelowOne


class MLP(nnx.Module):
    """Fully connected layers with ReLU. Inputs of any shape are flattened."""

    def __init__(
        self,
        task: Task,
        rngs: nnx.Rngs,
        *,
        hidden: tuple[int, ...] = (256, 128),
        dropout: BelowOne = 0.0,
    ) -> None:
        dtype = jnp.dtype(task.compute_dtype)
        require(all(width > 0 for width in hidden), "model.hidden", hidden, "positive widths")
        widths = (math.prod(task.input_shape), *hidden)
        self.hidden = nnx.List(
            [nnx.Linear(*sizes, dtype=dtype, rngs=rngs) for sizes in itertools.pairwise(widths)]
        )
        self.dropout = nnx.Dropout(dropout)
        self.output = nnx.Linear(widths[-1], task.embedding_dim, dtype=dtype, rngs=rngs)

    def __call__(self, inputs: jax.Array, key: jax.Array | None) -> jax.Array:
        features = jax.lax.collapse(inputs, 1)
        for depth, layer in enumerate(self.hidden):
            features = nnx.relu(layer(features))
            if key is not None:
                layer_key = jax.random.fold_in(key, depth)
                features = self.dropout(features, deterministic=False, rngs=layer_key)
        return self.output(features)
