"""A small convolutional network."""

import itertools

import jax
from flax import nnx
from jax.typing import DTypeLike

from hyperspace_jax.errors import UserError, require
from hyperspace_jax.models.mlp import MLP


class SmallCNN(nnx.Module):
    """Blocks of 3 x 3 convolution, 2 x 2 max pooling, batch norm and ReLU, then an MLP."""

    def __init__(
        self,
        input_shape: tuple[int, ...],
        embedding_dim: int,
        dtype: DTypeLike,
        rngs: nnx.Rngs,
        *,
        channels: tuple[int, ...] = (16, 32),
        hidden: tuple[int, ...] = (256,),
        dropout: float = 0.0,
    ) -> None:
        require(min(channels, default=0) > 0, "model.channels", channels, "positive widths")
        shrink = 2 ** len(channels)
        height, width, depth = _image_shape(input_shape, shrink)
        self.blocks = nnx.List(
            [_Block(*sizes, dtype, rngs) for sizes in itertools.pairwise((depth, *channels))]
        )
        map_shape = (height // shrink, width // shrink, channels[-1])
        self.head = MLP(map_shape, embedding_dim, dtype, rngs, hidden=hidden, dropout=dropout)

    def __call__(self, inputs: jax.Array, key: jax.Array | None) -> jax.Array:
        maps = inputs if inputs.ndim == 4 else inputs[..., None]
        for block in self.blocks:
            maps = block(maps, training=key is not None)
        return self.head(maps, key)


class _Block(nnx.Module):
    def __init__(self, inputs: int, outputs: int, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        self.conv = nnx.Conv(inputs, outputs, (3, 3), use_bias=False, dtype=dtype, rngs=rngs)
        self.norm = nnx.BatchNorm(outputs, momentum=0.9, dtype=dtype, rngs=rngs)

    def __call__(self, maps: jax.Array, *, training: bool) -> jax.Array:
        # Pooling first leaves batch norm and ReLU a quarter of the work.
        return nnx.relu(self.norm(_max_pool(self.conv(maps)), use_running_average=not training))


def _max_pool(maps: jax.Array) -> jax.Array:
    """2 x 2 pooling by reshaping. On a CPU, `nnx.max_pool` has a far slower gradient."""
    rows, height, width, depth = maps.shape
    even = maps[:, : height // 2 * 2, : width // 2 * 2]
    return even.reshape(rows, height // 2, 2, width // 2, 2, depth).max(axis=(2, 4))


def _image_shape(shape: tuple[int, ...], least_side: int) -> tuple[int, int, int]:
    if len(shape) == 1:
        raise UserError(
            f"The cnn model needs images, but each row is a vector of {shape[0]} values. Use the "
            "vectors recipe, or reshape the data to (rows, height, width, channels)."
        )
    height, width, depth = (*shape, 1)[:3]
    if height <= 4 < depth:
        raise UserError(
            f"Each image has shape {shape}, which looks like (channels, height, width). Put the "
            "channels last, with x.transpose(0, 2, 3, 1)."
        )
    if min(height, width) < least_side:
        raise UserError(
            f"Images of {height} x {width} pixels are too small to be pooled by {least_side}. "
            "List fewer model.channels, or use the vectors recipe."
        )
    return height, width, depth
