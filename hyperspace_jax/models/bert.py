"""BERT (Devlin et al., NAACL 2019) as a sentence encoder (Reimers and Gurevych, EMNLP 2019)."""

import functools
from typing import Annotated, Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike

from hyperspace_jax.data.texts import PAD
from hyperspace_jax.errors import UserError
from hyperspace_jax.geometry import sphere
from hyperspace_jax.models import layers
from hyperspace_jax.models.task import Task
from hyperspace_jax.registry.limits import BelowOne, one_of

POOLINGS = ("mean", "cls", "max")


class Bert(nnx.Module):
    """A pretrained BERT, DistilBERT or RoBERTa for text. Unset options follow the weights."""

    # From the names in Hugging Face's files to ours, as patterns that apply in turn.
    renames = (
        (r"^(bert|distilbert|roberta)\.", ""),
        (r"^(cls|lm_head|vocab_\w+|pre_classifier|classifier)\.", "pooler."),
        (r"\.gamma$", ".weight"),
        (r"\.beta$", ".bias"),
        (r"^embeddings\.word_embeddings", "words"),
        (r"^embeddings\.position_embeddings", "positions"),
        (r"^embeddings\.token_type_embeddings", "segments"),
        (r"^embeddings\.LayerNorm", "layernorm"),
        (r"^(encoder|transformer)\.layer\.", "blocks."),
        (r"attention\.self\.", ""),
        (r"attention\.q_lin", "query"),
        (r"attention\.k_lin", "key"),
        (r"attention\.v_lin", "value"),
        (r"attention\.(output\.dense|out_lin)", "mix"),
        (r"attention\.output\.LayerNorm|sa_layer_norm", "after_mix"),
        (r"intermediate\.dense|ffn\.lin1", "widen"),
        (r"output\.dense|ffn\.lin2", "narrow"),
        (r"output\.LayerNorm|output_layer_norm", "after_narrow"),
    )

    def __init__(
        self,
        task: Task,
        rngs: nnx.Rngs,
        *,
        pooling: Annotated[str, one_of(*POOLINGS)] | None = None,
        normalize: bool | None = None,
        dropout: BelowOne = 0.1,
        projection: bool = False,
        sizes: tuple[int, ...] = (),
        epsilon: float | None = None,
    ) -> None:
        if not sizes or epsilon is None:
            raise UserError(
                'The model "bert" needs pretrained weights, which bring its tokenizer. Set '
                "model.pretrained, for example to sentence-transformers/all-MiniLM-L6-v2."
            )
        words, positions, segments, width, inner, heads, depth = sizes
        dtype = jnp.dtype(task.compute_dtype)
        self.pooling, self.normalizes, self.dropout = pooling, normalize, dropout
        self.words, self.positions = (nnx.Embed(n, width, rngs=rngs) for n in (words, positions))
        self.segments = nnx.Embed(segments, width, rngs=rngs) if segments else None
        self.layernorm = _norm(width, epsilon, rngs)
        self.blocks = nnx.List(
            [_Block(width, inner, heads, epsilon, dropout, dtype, rngs) for _ in range(depth)]
        )
        self.output = layers.output_layer(width, task.embedding_dim, projection, dtype, rngs)

    def __call__(self, ids: jax.Array, key: jax.Array | None) -> jax.Array:
        """`ids` is `[batch, tokens]`, with `PAD` after each text."""
        is_token = ids != PAD
        tokens = self.words(jnp.maximum(ids, 0)) + self.positions(jnp.arange(ids.shape[1]))
        tokens += self.segments.embedding[0] if self.segments else 0
        # The dense layers are a little faster on one long list of tokens.
        tokens = _dropped(self.layernorm(jax.lax.collapse(tokens, 0, 2)), self.dropout, key)
        for number, block in enumerate(self.blocks):
            own_key = None if key is None else jax.random.fold_in(key, number)
            tokens = block((tokens, is_token, own_key), key is not None)
        features = _pooled(tokens.reshape(*ids.shape, -1), is_token[..., None], self.pooling)
        features = self.output(features).astype(jnp.float32) if self.output else features
        return sphere.normalize(features) if self.normalizes else features

    def adapted(self, name: str, stored: np.ndarray) -> np.ndarray:
        """RoBERTa's first positions are for padding alone."""
        return stored[-self.positions.num_embeddings :] if name == "positions.weight" else stored


class _Block(layers.Block):
    def __init__(
        self,
        width: int,
        inner: int,
        heads: int,
        epsilon: float,
        dropout: float,
        dtype: DTypeLike,
        rngs: nnx.Rngs,
    ) -> None:
        dense = functools.partial(nnx.Linear, dtype=dtype, rngs=rngs)
        self.heads, self.dropout = heads, dropout
        self.query, self.key, self.value, self.mix = (dense(width, width) for _ in range(4))
        self.widen, self.narrow = dense(width, inner), dense(inner, width)
        self.after_mix, self.after_narrow = (_norm(width, epsilon, rngs) for _ in range(2))

    def forward(self, values: Any, training: bool) -> jax.Array:
        tokens, is_token, key = values
        keys = (None, None) if key is None else jax.random.split(key)
        shape = (*is_token.shape, self.heads, tokens.shape[1] // self.heads)
        q, k, v = (layer(tokens).reshape(shape) for layer in (self.query, self.key, self.value))
        attended = jax.nn.dot_product_attention(q, k, v, mask=is_token[:, None, None])
        mixed = self.mix(attended.reshape(tokens.shape))
        tokens = self.after_mix(tokens + _dropped(mixed, self.dropout, keys[0]))
        narrowed = self.narrow(_gelu(self.widen(tokens)))
        return self.after_narrow(tokens + _dropped(narrowed, self.dropout, keys[1]))


def _gelu(x: jax.Array) -> jax.Array:
    return 0.5 * x * (1 + jax.lax.erf(x * 0.5**0.5))  # JAX's own takes erfc, which is far slower.


def _pooled(tokens: jax.Array, is_token: jax.Array, pooling: str | None) -> jax.Array:
    if pooling == "cls":
        return tokens[:, 0]
    if pooling == "max":
        return jnp.where(is_token, tokens, -jnp.inf).max(axis=1)
    return jnp.where(is_token, tokens, 0).sum(axis=1) / is_token.sum(axis=1)


def _dropped(values: jax.Array, rate: float, key: jax.Array | None) -> jax.Array:
    if key is None or not rate:
        return values
    return jnp.where(jax.random.bernoulli(key, 1 - rate, values.shape), values / (1 - rate), 0)


def _norm(width: int, epsilon: float, rngs: nnx.Rngs) -> nnx.LayerNorm:
    """In float32, as is the sum that runs through the blocks."""
    return nnx.LayerNorm(width, epsilon=epsilon, use_fast_variance=False, rngs=rngs)
