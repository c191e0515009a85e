"""Embeds a batch in parts, so that a loss sees all of it in the memory of one part.

This is GradCache (Gao et al., 2021). The parts are embedded with nothing kept, the loss is
differentiated on all the embeddings, and each part is then embedded again for its gradient.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
from flax import nnx

from hyperspace_jax.models.encoder import Encoder
from hyperspace_jax.training.state import arrays_of, with_state


def embedded(
    encoder: Encoder,
    inputs: jax.Array,
    key: jax.Array,
    parts: int,
    method: Callable[[Encoder, jax.Array, jax.Array], jax.Array] = Encoder.__call__,
) -> jax.Array:
    """`method(encoder, inputs, key)`. Each part has its own dropout and batch statistics."""
    parts = math.gcd(parts, len(inputs))  # A user's `forward` may embed any number.
    if parts == 1:
        return method(encoder, inputs, key)
    structure, (params, variables) = nnx.graphdef(encoder), arrays_of(encoder)
    first, layout = jax.tree.flatten(variables)

    @jax.checkpoint
    def embed(before: list[Any], part: tuple[jax.Array, jax.Array]) -> tuple[list[Any], jax.Array]:
        own = with_state(structure, params, jax.tree.unflatten(layout, before))
        embeddings = method(own, *part)
        after = jax.tree.leaves(arrays_of(own)[1])
        return [None if a is b else a for a, b in zip(after, before, strict=True)], embeddings

    def advance(before: list[Any], part: Any) -> tuple[list[Any], jax.Array]:
        # What is passed on untouched, such as frozen weights, is not kept once for each part.
        changed, embeddings = embed(before, part)
        return [b if c is None else c for c, b in zip(changed, before, strict=True)], embeddings

    # Dealing the examples out in turn leaves each on its device.
    dealt = inputs.reshape(-1, parts, *inputs.shape[1:]).swapaxes(0, 1)
    last, embeddings = jax.lax.scan(advance, first, (dealt, jax.random.split(key, parts)))
    nnx.update(encoder, jax.tree.unflatten(layout, last))
    return jax.lax.collapse(embeddings.swapaxes(0, 1), 0, 2)
