"""ArcFace's improved ResNet (Deng et al., CVPR 2019), with the layer names of InsightFace."""

import math

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

from hyperspace_jax.models import layers
from hyperspace_jax.models.batch_norm import Norm
from hyperspace_jax.models.resnet import STAGES, across, shortcut
from hyperspace_jax.models.task import Task

_FEATURES = 512


class IResNet50(nnx.Module):
    """iResNet-50. It flattens its last maps into 512 features, so it serves one image size.

    `fixed_feature_scale` keeps the scale of the last batch norm from training, as InsightFace does.
    """

    depths = (3, 4, 14, 3)

    def __init__(
        self,
        task: Task,
        rngs: nnx.Rngs,
        *,
        projection: bool = True,
        fixed_feature_scale: bool = False,
    ) -> None:
        dtype = jnp.dtype(task.compute_dtype)
        *sides, colors = layers.image_shape(task.input_shape)
        self.conv1 = layers.conv(colors, 64, 3, 1, dtype, rngs)
        self.bn1 = Norm(64, dtype, rngs)
        self.prelu = layers.PReLU(64)
        width = 64
        for (name, (outer, _)), depth in zip(STAGES.items(), self.depths, strict=True):
            blocks = [_Block(width, outer, 2, dtype, rngs)]
            blocks += [_Block(outer, outer, 1, dtype, rngs) for _ in range(depth - 1)]
            setattr(self, name, nnx.List(blocks))
            width = outer
        self.bn2 = Norm(width, dtype, rngs)
        places = math.prod(math.ceil(side / 16) for side in sides)
        self.fc = nnx.Linear(width * places, _FEATURES, dtype=dtype, rngs=rngs)
        self.features = Norm(_FEATURES, dtype, rngs, fixed_scale=fixed_feature_scale)
        self.output = layers.output_layer(_FEATURES, task.embedding_dim, projection, dtype, rngs)

    def __call__(self, inputs: jax.Array, key: jax.Array | None) -> jax.Array:
        training = key is not None
        maps = self.prelu(self.bn1.apply(self.conv1(layers.as_maps(inputs)), training))
        for name in STAGES:
            for block in getattr(self, name):
                maps = block(maps, training)
        channels_first = self.bn2.apply(maps, training).transpose(0, 3, 1, 2)  # PyTorch's order.
        features = self.features.apply(self.fc(jax.lax.collapse(channels_first, 1)), training)
        return self.output(features) if self.output else features


class IResNet100(IResNet50):
    """iResNet-100."""

    depths = (3, 13, 30, 3)


class _Block(layers.Block):
    def __init__(
        self, inputs: int, outputs: int, stride: int, dtype: DTypeLike, rngs: nnx.Rngs
    ) -> None:
        self.bn1 = Norm(inputs, dtype, rngs)
        self.conv1 = layers.conv(inputs, outputs, 3, 1, dtype, rngs)
        self.bn2 = Norm(outputs, dtype, rngs)
        self.prelu = layers.PReLU(outputs)
        self.conv2 = layers.conv(outputs, outputs, 3, stride, dtype, rngs)
        self.bn3 = Norm(outputs, dtype, rngs)
        self.downsample = shortcut(inputs, outputs, stride, dtype, rngs)

    def forward(self, maps: jax.Array, training: bool) -> jax.Array:
        branch = self.bn2.apply(self.conv1(self.bn1.apply(maps, training)), training)
        branch = self.conv2(self.prelu(branch))
        return self.bn3.apply(branch, training, plus=across(self.downsample, maps, training))
