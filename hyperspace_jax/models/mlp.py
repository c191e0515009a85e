"""A multilayer perceptron."""

import itertools
import math

import jax
from flax import nnx
from jax.typing import DTypeLike

from hyperspace_jax.errors import require


class MLP(nnx.Module):
    """Fully connected layers with ReLU. Inputs of any shape are flattened."""

    def __init__(
        self,
        input_shape: tuple[int, ...],
        embedding_dim: int,
        dtype: DTypeLike,
        rngs: nnx.Rngs,
        *,
        hidden: tuple[int, ...] = (256, 128),
        dropout: float = 0.0,
    ) -> None:
        require(all(width > 0 for width in hidden), "model.hidden", hidden, "positive widths")
        require(0 <= dropout < 1, "model.dropout", dropout, "at least 0 and below 1")
        widths = (math.prod(input_shape), *hidden)
        self.hidden = nnx.List(
            [nnx.Linear(*sizes, dtype=dtype, rngs=rngs) for sizes in itertools.pairwise(widths)]
        )
        self.dropout = nnx.Dropout(dropout)
        self.output = nnx.Linear(widths[-1], embedding_dim, dtype=dtype, rngs=rngs)

    def __call__(self, inputs: jax.Array, key: jax.Array | None) -> jax.Array:
        features = jax.lax.collapse(inputs, 1)
        for depth, layer in enumerate(self.hidden):
            features = nnx.relu(layer(features))
            if key is not None:
                layer_key = jax.random.fold_in(key, depth)
                features = self.dropout(features, deterministic=False, rngs=layer_key)
        return self.output(features)
