"""ResNet (He et al., CVPR 2016), with the layer names of torchvision and timm."""

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

from hyperspace_jax.errors import require
from hyperspace_jax.models import layers
from hyperspace_jax.models.batch_norm import Norm
from hyperspace_jax.models.task import Task

STAGES = {"layer1": (64, 1), "layer2": (128, 2), "layer3": (256, 2), "layer4": (512, 2)}
# From the names in the files of transformers to ours, as patterns that apply in turn.
_RENAMES = (
    (r"^resnet\.", ""),
    (r"^classifier\.1\.", "fc."),
    (r"^embedder\.embedder\.", "layer.0."),
    *((rf"^encoder\.stages\.{at}\.layers", name) for at, name in enumerate(STAGES)),
    *((rf"layer\.{at}\.convolution", f"conv{at + 1}") for at in range(3)),
    *((rf"layer\.{at}\.normalization", f"bn{at + 1}") for at in range(3)),
    (r"shortcut\.convolution", "downsample.0"),
    (r"shortcut\.normalization", "downsample.1"),
)


class ResNet18(nnx.Module):
    """ResNet-18. The "small" stem, for images near 32 pixels, neither strides nor pools."""

    depths = (2, 2, 2, 2)
    expansion = 1
    classifier = "fc"
    renames = _RENAMES

    def __init__(
        self, task: Task, rngs: nnx.Rngs, *, stem: str = "imagenet", projection: bool = True
    ) -> None:
        dtype = jnp.dtype(task.compute_dtype)
        require(stem in ("imagenet", "small"), "model.stem", stem, '"imagenet" or "small"')
        self.pools = stem == "imagenet"
        side, stride = (7, 2) if self.pools else (3, 1)
        self.conv1 = layers.conv(
            layers.image_shape(task.input_shape)[2], 64, side, stride, dtype, rngs
        )
        self.bn1 = Norm(64, dtype, rngs)
        width = 64
        for (name, (inner, stride)), depth in zip(STAGES.items(), self.depths, strict=True):
            outer, blocks = inner * self.expansion, []
            for at in range(depth):
                blocks.append(_Block(width, inner, outer, 1 if at else stride, dtype, rngs))
                width = outer
            setattr(self, name, nnx.List(blocks))
        self.output = layers.output_layer(width, task.embedding_dim, projection, dtype, rngs)

    def __call__(self, inputs: jax.Array, key: jax.Array | None) -> jax.Array:
        maps = self.bn1.apply(self.conv1(layers.as_maps(inputs)), key is not None, relu=True)
        if self.pools:
            maps = nnx.max_pool(maps, (3, 3), (2, 2), ((1, 1), (1, 1)))
        for name in STAGES:
            for block in getattr(self, name):
                maps = block(maps, key is not None)
        features = maps.mean(axis=(1, 2))
        return self.output(features) if self.output else features


class ResNet34(ResNet18):
    """ResNet-34."""

    depths = (3, 4, 6, 3)


class ResNet50(ResNet34):
    """ResNet-50, with the stride on each bottleneck's 3 x 3 convolution."""

    expansion = 4


class _Block(layers.Block):
    def __init__(
        self, inputs: int, inner: int, outputs: int, stride: int, dtype: DTypeLike, rngs: nnx.Rngs
    ) -> None:
        convs = [(inputs, inner, 3, stride), (inner, outputs, 3, 1)]
        if inner != outputs:
            convs = [(inputs, inner, 1, 1), (inner, inner, 3, stride), (inner, outputs, 1, 1)]
        self.length = len(convs)
        for number, sizes in enumerate(convs, start=1):
            setattr(self, f"conv{number}", layers.conv(*sizes, dtype, rngs))
            setattr(self, f"bn{number}", Norm(sizes[1], dtype, rngs))
        self.downsample = shortcut(inputs, outputs, stride, dtype, rngs)

    def forward(self, maps: jax.Array, training: bool) -> jax.Array:
        branch, shortcut = maps, across(self.downsample, maps, training)
        for number in range(1, self.length + 1):
            branch = getattr(self, f"conv{number}")(branch)
            plus = shortcut if number == self.length else None
            branch = getattr(self, f"bn{number}").apply(branch, training, plus=plus, relu=True)
        return branch


def shortcut(inputs: int, outputs: int, stride: int, dtype: DTypeLike, rngs: nnx.Rngs) -> nnx.List:
    if stride == 1 and inputs == outputs:
        return nnx.List()
    conv = layers.conv(inputs, outputs, 1, stride, dtype, rngs)
    return nnx.List([conv, Norm(outputs, dtype, rngs)])


def across(path: nnx.List, maps: jax.Array, training: bool) -> jax.Array:
    return path[1].apply(path[0](maps), training) if len(path) else maps
