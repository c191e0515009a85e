"""The Vision Transformer (Dosovitskiy et al., ICLR 2021), and DINOv2's variant of it."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike

from hyperspace_jax.errors import require
from hyperspace_jax.models import layers
from hyperspace_jax.models.task import Task
from hyperspace_jax.registry.limits import Count

_HEAD_WIDTH = 64
_SMALL = nnx.initializers.normal(0.02)


class ViT(nnx.Module):
    """ViT, by default ViT-B/16. Its features are the class token's."""

    epsilon = 1e-12  # Of the layer norms.
    has_layer_scale = False
    classifier = "classifier"
    # From the names in Hugging Face's files to ours, as patterns that apply in turn.
    renames: tuple[tuple[str, str], ...] = (
        (r"^vit\.", ""),
        (r"^embeddings\.(patch_embeddings\.projection)", "patches"),
        (r"^embeddings\.", ""),
        (r"^encoder\.layer\.", "blocks."),
        (r"attention\.attention\.", ""),
        (r"attention\.output\.dense", "mix"),
        (r"intermediate\.dense", "widen"),
        (r"output\.dense", "narrow"),
    )

    def __init__(
        self,
        task: Task,
        rngs: nnx.Rngs,
        *,
        patch_size: Count = 16,
        width: int = 768,
        depth: Count = 12,
        projection: bool = True,
    ) -> None:
        dtype = jnp.dtype(task.compute_dtype)
        require(width > 0 and not width % _HEAD_WIDTH, "model.width", width, "a multiple of 64")
        *sides, colors = layers.image_shape(task.input_shape, patch_size)
        wanted = f"a divisor of the images' {sides[0]} x {sides[1]} pixels (see model.input_size)"
        require(not any(s % patch_size for s in sides), "model.patch_size", patch_size, wanted)
        self.grid = tuple(side // patch_size for side in sides)
        patch = (patch_size, patch_size)
        self.patches = nnx.Conv(colors, width, patch, patch, padding=0, dtype=dtype, rngs=rngs)
        self.cls_token = nnx.Param(_SMALL(rngs.params(), (1, 1, width), jnp.float32))
        places = (1, 1 + math.prod(self.grid), width)
        self.position_embeddings = nnx.Param(_SMALL(rngs.params(), places, jnp.float32))
        self.blocks = nnx.List(
            [_Block(width, self.epsilon, self.has_layer_scale, dtype, rngs) for _ in range(depth)]
        )
        self.layernorm = _norm(width, self.epsilon, dtype, rngs)
        self.output = layers.output_layer(width, task.embedding_dim, projection, dtype, rngs)

    def __call__(self, inputs: jax.Array, key: jax.Array | None) -> jax.Array:
        patches = jax.lax.collapse(self.patches(layers.as_maps(inputs)), 1, 3)
        first = jnp.broadcast_to(self.cls_token[...], patches[:, :1].shape)
        tokens = jnp.concatenate([first, patches], axis=1) + self.position_embeddings[...]
        for block in self.blocks:
            tokens = block(tokens, key is not None)
        features = self.layernorm(tokens[:, 0])
        return self.output(features) if self.output else features

    def adapted(self, name: str, stored: np.ndarray) -> np.ndarray:
        """Stretches stored positions over this network's grid of patches."""
        side = math.isqrt(stored.shape[1] - 1) if stored.ndim == 3 else 0
        if name != "position_embeddings" or not side or stored.shape[1] != 1 + side**2:
            return stored
        rows, columns = (_bicubic(side, size) for size in self.grid)
        old = stored[0, 1:].reshape(side, side, -1)
        new = np.einsum("ia,jb,abd->ijd", rows, columns, old, optimize=True)
        return np.concatenate([stored[:, :1], new.reshape(1, -1, stored.shape[2])], axis=1)


class DINOv2(ViT):
    """DINOv2's ViT with LayerScale (Oquab et al., TMLR 2024), by default ViT-S/14."""

    epsilon = 1e-6
    has_layer_scale = True
    renames = (
        (r"^dinov2\.", ""),
        *ViT.renames,
        (r"\.norm1\.", ".layernorm_before."),
        (r"\.norm2\.", ".layernorm_after."),
        (r"mlp\.fc1", "widen"),
        (r"mlp\.fc2", "narrow"),
        (r"\.lambda1$", ""),
    )

    def __init__(
        self,
        task: Task,
        rngs: nnx.Rngs,
        *,
        patch_size: Count = 14,
        width: int = 384,
        depth: Count = 12,
        projection: bool = True,
    ) -> None:
        super().__init__(
            task, rngs, patch_size=patch_size, width=width, depth=depth, projection=projection
        )


class _Block(layers.Block):
    def __init__(
        self, width: int, epsilon: float, has_layer_scale: bool, dtype: DTypeLike, rngs: nnx.Rngs
    ) -> None:
        dense = functools.partial(nnx.Linear, kernel_init=_SMALL, dtype=dtype, rngs=rngs)
        self.layernorm_before = _norm(width, epsilon, dtype, rngs)
        self.query, self.key, self.value, self.mix = (dense(width, width) for _ in range(4))
        self.layernorm_after = _norm(width, epsilon, dtype, rngs)
        self.widen, self.narrow = dense(width, 4 * width), dense(4 * width, width)
        self.layer_scale1, self.layer_scale2 = (
            nnx.Param(jnp.ones(width, jnp.float32)) if has_layer_scale else None for _ in range(2)
        )

    def forward(self, tokens: jax.Array, training: bool) -> jax.Array:
        normed = self.layernorm_before(tokens)
        query, key, value = (
            layer(normed).reshape(*tokens.shape[:2], -1, _HEAD_WIDTH)
            for layer in (self.query, self.key, self.value)
        )
        mixed = self.mix(jax.nn.dot_product_attention(query, key, value).reshape(tokens.shape))
        tokens += _scaled(mixed, self.layer_scale1)
        widened = nnx.gelu(self.widen(self.layernorm_after(tokens)), approximate=False)
        return tokens + _scaled(self.narrow(widened), self.layer_scale2)


def _scaled(branch: jax.Array, scale: nnx.Variable | None) -> jax.Array:
    return branch if scale is None else branch * scale[...]


def _norm(width: int, epsilon: float, dtype: DTypeLike, rngs: nnx.Rngs) -> nnx.LayerNorm:
    return nnx.LayerNorm(width, epsilon=epsilon, use_fast_variance=False, dtype=dtype, rngs=rngs)


def _bicubic(old: int, new: int) -> np.ndarray:
    """`[new, old]` weights of Keys's kernel at PyTorch's a = −0.75. JAX's has −0.5."""
    centers = (np.arange(new) + 0.5) * old / new - 0.5
    taps = np.floor(centers).astype(int)[:, None] + np.arange(-1, 3)
    gap = np.abs(taps - centers[:, None])
    near, far = (1.25 * gap - 2.25) * gap**2 + 1, -0.75 * (gap - 1) * (gap - 2) ** 2
    weights = np.zeros((new, old))
    np.add.at(
        weights, (np.arange(new)[:, None], taps.clip(0, old - 1)), np.where(gap <= 1, near, far)
    )
    return weights
