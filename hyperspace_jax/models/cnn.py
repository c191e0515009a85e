"""Plain convolutional networks."""

import dataclasses
import itertools
import math
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

from hyperspace_jax.errors import require
from hyperspace_jax.models import layers
from hyperspace_jax.models.batch_norm import Norm
from hyperspace_jax.models.mlp import MLP
from hyperspace_jax.models.task import Task
from hyperspace_jax.registry.limits import BelowOne, Count

_AS_PYTORCH = nnx.initializers.variance_scaling(1 / 3, "fan_in", "uniform")


class SmallCNN(nnx.Module):
    """Blocks of 3 x 3 convolution, 2 x 2 max pooling, batch norm and ReLU, then an MLP."""

    def __init__(
        self,
        task: Task,
        rngs: nnx.Rngs,
        *,
        channels: tuple[int, ...] = (16, 32),
        hidden: tuple[int, ...] = (256,),
        dropout: BelowOne = 0.0,
    ) -> None:
        dtype = jnp.dtype(task.compute_dtype)
        depth, map_shape = _pooled(task.input_shape, channels)
        self.blocks = nnx.List(
            [_Block(*sizes, dtype, rngs) for sizes in itertools.pairwise((depth, *channels))]
        )
        on_maps = dataclasses.replace(task, input_shape=map_shape)
        self.head = MLP(on_maps, rngs, hidden=hidden, dropout=dropout)

    def __call__(self, inputs: jax.Array, key: jax.Array | None) -> jax.Array:
        maps = layers.as_maps(inputs)
        for block in self.blocks:
            maps = block(maps, key is not None)
        return self.head(maps, key)


class _Block(layers.Block):
    def __init__(self, inputs: int, outputs: int, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        self.conv = nnx.Conv(inputs, outputs, (3, 3), use_bias=False, dtype=dtype, rngs=rngs)
        self.norm = Norm(outputs, dtype, rngs)

    def forward(self, maps: jax.Array, training: bool) -> jax.Array:
        # Pooling first leaves batch norm and ReLU a quarter of the work.
        return self.norm.apply(layers.pooled_conv(self.conv, maps), training, relu=True)


class VGG(nnx.Module):
    """Stages of `depth` 3 x 3 convolutions with batch norm and PReLU, each ended by pooling."""

    def __init__(
        self,
        task: Task,
        rngs: nnx.Rngs,
        *,
        channels: tuple[int, ...] = (64, 96, 128),
        depth: Count = 4,
    ) -> None:
        dtype = jnp.dtype(task.compute_dtype)
        colors, map_shape = _pooled(task.input_shape, channels)
        self.stages = nnx.List(
            [
                nnx.List([_Layer(new if at else old, new, dtype, rngs) for at in range(depth)])
                for old, new in itertools.pairwise((colors, *channels))
            ]
        )
        self.output = nnx.Linear(math.prod(map_shape), task.embedding_dim, dtype=dtype, rngs=rngs)

    def __call__(self, inputs: jax.Array, key: jax.Array | None) -> jax.Array:
        maps = layers.as_maps(inputs)
        for stage in self.stages:
            for layer in stage:
                maps = layer(maps, key is not None)
            maps = layers.max_pool(maps)
        return self.output(jax.lax.collapse(maps, 1))


class _Layer(layers.Block):
    def __init__(self, inputs: int, outputs: int, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        self.conv = layers.conv(inputs, outputs, 3, 1, dtype, rngs)
        self.norm = Norm(outputs, dtype, rngs)
        self.prelu = layers.PReLU(outputs)

    def forward(self, maps: jax.Array, training: bool) -> jax.Array:
        return self.prelu(self.norm.apply(self.conv(maps), training))


class Conv4(nnx.Module):
    """Few-shot learning's blocks of convolution, batch norm, ReLU and pooling (Vinyals et al.)."""

    def __init__(
        self,
        task: Task,
        rngs: nnx.Rngs,
        *,
        channels: tuple[int, ...] = (64, 64, 64, 64),
        projection: bool = False,
    ) -> None:
        dtype = jnp.dtype(task.compute_dtype)
        colors, map_shape = _pooled(task.input_shape, channels)
        self.blocks = nnx.List(
            [_Pooling(*sizes, dtype, rngs) for sizes in itertools.pairwise((colors, *channels))]
        )
        width = math.prod(map_shape)
        self.output = layers.output_layer(width, task.embedding_dim, projection, dtype, rngs)

    def __call__(self, inputs: jax.Array, key: jax.Array | None) -> jax.Array:
        maps = layers.as_maps(inputs)
        for block in self.blocks:
            maps = block(maps, key is not None)
        features = jax.lax.collapse(maps, 1)
        return self.output(features) if self.output else features


class _Pooling(layers.Block):
    def __init__(self, inputs: int, outputs: int, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        self.conv = layers.conv(inputs, outputs, 3, 1, dtype, rngs, kernel_init=_AS_PYTORCH)
        self.norm = Norm(outputs, dtype, rngs)

    def forward(self, maps: jax.Array, training: bool) -> jax.Array:
        return layers.max_pool(self.norm.apply(self.conv(maps), training, relu=True))


class TwoConvs(nnx.Module):
    """PyTorch's example for MNIST: two convolutions, pooling, dropout and a dense layer."""

    def __init__(
        self,
        task: Task,
        rngs: nnx.Rngs,
        *,
        channels: tuple[int, ...] = (32, 64),
        dropout: BelowOne = 0.25,
    ) -> None:
        require(len(channels) == 2 and min(channels) > 0, "model.channels", channels, "two widths")
        height, width, colors = layers.image_shape(task.input_shape, 6)
        shared: Any = {"kernel_init": _AS_PYTORCH, "dtype": jnp.dtype(task.compute_dtype)}
        self.conv1, self.conv2 = (
            nnx.Conv(*sizes, (3, 3), padding="VALID", rngs=rngs, **shared)
            for sizes in itertools.pairwise((colors, *channels))
        )
        self.dropout = nnx.Dropout(dropout, broadcast_dims=(1, 2))
        features = (height - 4) // 2 * ((width - 4) // 2) * channels[1]
        self.output = nnx.Linear(features, task.embedding_dim, rngs=rngs, **shared)

    def __call__(self, inputs: jax.Array, key: jax.Array | None) -> jax.Array:
        maps = self.conv2(nnx.relu(self.conv1(layers.as_maps(inputs))))
        maps = nnx.relu(layers.max_pool(maps))  # As with the ReLU first, for a quarter of the work.
        if key is not None:
            maps = self.dropout(maps, deterministic=False, rngs=key)
        return self.output(jax.lax.collapse(maps, 1))


def _pooled(shape: tuple[int, ...], channels: tuple[int, ...]) -> tuple[int, tuple[int, ...]]:
    """The images' channels, and the shape of the maps after the last pooling."""
    require(min(channels, default=0) > 0, "model.channels", channels, "positive widths")
    shrink = 2 ** len(channels)
    height, width, depth = layers.image_shape(shape, shrink)
    return depth, (height // shrink, width // shrink, channels[-1])
