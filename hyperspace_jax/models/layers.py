"""Layers that the image networks share. They follow PyTorch's, so that its weights fit."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

from hyperspace_jax.errors import UserError

_HE = nnx.initializers.variance_scaling(2.0, "fan_out", "normal")
_FEW_CHANNELS = 16


class Block(nnx.Module):
    """A repeated part of a network, which defines `forward`. Blocks of one shape trace once."""

    rematerializes = False  # Whether the backward pass computes its inner values again.

    def forward(self, values: jax.Array, training: bool) -> jax.Array:
        raise NotImplementedError

    def __call__(self, values: Any, training: bool) -> jax.Array:
        structure, state = nnx.split(self)
        apply = _rematerialized if self.rematerializes and training else _forward
        values, statistics = apply(structure, training, nnx.to_pure_dict(state), values)
        if training:
            nnx.update(self, statistics)
        return values


@functools.partial(jax.jit, static_argnums=(0, 1))
def _forward(structure: Any, training: bool, state: Any, values: jax.Array) -> tuple[Any, Any]:
    block = nnx.merge(structure, state, copy=True)
    return block.forward(values, training), nnx.to_pure_dict(nnx.state(block, nnx.BatchStat))


_rematerialized = jax.checkpoint(_forward, static_argnums=(0, 1))


class PReLU(nnx.Module):
    """A leaky ReLU with a learnt slope per channel."""

    def __init__(self, width: int) -> None:
        self.slope = nnx.Param(jnp.full(width, 0.25, jnp.float32))

    def __call__(self, maps: jax.Array) -> jax.Array:
        return jnp.where(maps >= 0, maps, self.slope[...].astype(maps.dtype) * maps)


def conv(
    inputs: int,
    outputs: int,
    side: int,
    stride: int,
    dtype: DTypeLike,
    rngs: nnx.Rngs,
    *,
    kernel_init: Any = _HE,
) -> nnx.Conv:
    """Padded alike on both sides. "SAME" would shift a strided one by a pixel."""
    return nnx.Conv(
        inputs,
        outputs,
        (side, side),
        stride,
        padding=side // 2,
        use_bias=False,
        kernel_init=kernel_init,
        conv_general_dilated=_convolve,
        dtype=dtype,
        rngs=rngs,
    )


def _convolve(
    maps: jax.Array, kernel: jax.Array, strides: tuple[int, int], padding: Any, **options: Any
) -> jax.Array:
    """On maps smaller than the kernel, XLA's CPU convolution takes 80 times a matmul's time."""
    direct: Callable[..., jax.Array] = functools.partial(
        jax.lax.conv_general_dilated, window_strides=strides, padding=padding, **options
    )
    if len(kernel) != 3 or min(maps.shape[1:3]) >= len(kernel):
        return direct(maps, kernel)
    by_windows = functools.partial(_by_windows, strides=strides, padding=padding)
    return jax.lax.platform_dependent(maps, kernel, cpu=by_windows, default=direct)


def _by_windows(
    maps: jax.Array, kernel: jax.Array, strides: tuple[int, int], padding: Any
) -> jax.Array:
    side, (height, width) = len(kernel), maps.shape[1:3]
    padded = jnp.pad(maps, ((0, 0), *padding, (0, 0)))
    windows = [
        padded[:, top : top + height : strides[0], left : left + width : strides[1]]
        for top in range(side)
        for left in range(side)
    ]
    return jnp.concatenate(windows, axis=-1) @ jax.lax.collapse(kernel, 0, 3)


def output_layer(
    width: int, embedding_dim: int, projection: bool, dtype: DTypeLike, rngs: nnx.Rngs
) -> nnx.Linear | None:
    """The linear map from a network's features to the embedding, unless they are the embedding."""
    if projection:
        return nnx.Linear(width, embedding_dim, dtype=dtype, rngs=rngs)
    if embedding_dim != width:
        raise UserError(
            f"model.embedding_dim is {embedding_dim}, but with model.projection=false the "
            f"embedding is the network's {width} features. Set it to {width}, or project."
        )
    return None


def max_pool(maps: jax.Array) -> jax.Array:
    """2 x 2 pooling by reshaping. On a CPU, `nnx.max_pool` has a far slower gradient."""
    rows, height, width, depth = maps.shape
    even = maps[:, : height // 2 * 2, : width // 2 * 2]
    windows = even.reshape(rows, height // 2, 2, width // 2, 2, depth)
    for axis in (2, 3):
        windows = _larger(*jnp.unstack(windows, axis=axis))
    return windows


def pooled_conv(conv: nnx.Conv, maps: jax.Array) -> jax.Array:
    """`max_pool(conv(maps))`, for a 3 x 3 convolution with no bias.

    With few channels, a CPU takes each 4 x 4 patch to the four outputs of a pooling window in one
    matmul. That is more arithmetic, but there it and its gradients take far less time.
    """

    def direct(maps: jax.Array, kernel: jax.Array) -> jax.Array:
        layout = "NHWC", "HWIO", "NHWC"
        return max_pool(
            jax.lax.conv_general_dilated(maps, kernel, (1, 1), "SAME", None, None, layout)
        )

    arguments = [array.astype(conv.dtype) for array in (maps, conv.kernel[...])]
    if maps.shape[-1] > _FEW_CHANNELS:
        return direct(*arguments)
    return jax.lax.platform_dependent(*arguments, cpu=_by_patches, default=direct)


def _by_patches(maps: jax.Array, kernel: jax.Array) -> jax.Array:
    rows, height, width, depth = maps.shape
    height, width = height // 2, width // 2
    padded = jnp.pad(maps, ((0, 0), (1, 1), (1, 1), (0, 0)))[:, : 2 * height + 2, : 2 * width + 2]
    cells = padded.reshape(rows, height + 1, 2, width + 1, 2 * depth)
    strips = [
        cells[:, top : top + height, line, left : left + width]
        for top, line, left in itertools.product((0, 1), repeat=3)
    ]
    shifted = [
        jnp.pad(kernel, ((top, 1 - top), (left, 1 - left), (0, 0), (0, 0)))
        for left, top in itertools.product((0, 1), repeat=2)
    ]
    patches = jax.lax.collapse(jnp.concatenate(strips, axis=-1), 0, 3)
    outputs = patches @ jax.lax.collapse(jnp.concatenate(shifted, axis=-1), 0, 3)
    a, b, c, d = jnp.split(outputs, 4, axis=-1)
    return _larger(_larger(a, b), _larger(c, d)).reshape(rows, height, width, kernel.shape[-1])


def _larger(first: jax.Array, second: jax.Array) -> jax.Array:
    # Not `max`: its gradient looks for equal values, and is NaN if XLA rounds a copy another way.
    return jnp.where((first >= second) | jnp.isnan(first), first, second)


def as_maps(images: jax.Array) -> jax.Array:
    return images if images.ndim == 4 else images[..., None]


def image_shape(shape: tuple[int, ...], least_side: int = 1) -> tuple[int, int, int]:
    if len(shape) == 1:
        raise UserError(
            f"This model needs images, but each example is a vector of {shape[0]} values. Use the "
            "vectors recipe, or reshape the data to (examples, height, width, channels)."
        )
    height, width, depth = (*shape, 1)[:3]
    if height <= 4 < depth:
        raise UserError(
            f"Each image has shape {shape}, which looks like (channels, height, width). Put the "
            "channels last, with x.transpose(0, 2, 3, 1)."
        )
    if min(height, width) < least_side:
        raise UserError(
            f"Images of {height} x {width} pixels are too small for this model, which needs "
            f"{least_side}. Raise model.input_size, or use the vectors recipe."
        )
    return height, width, depth
