"""Cross-entropy on logits of any form, a block of classes at a time. Internal.

Logits that are one scaled product have a quicker gradient in `negatives.py`.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from hyperspace_jax.losses import blocks
from hyperspace_jax.losses.classes import unless_unknown
from hyperspace_jax.losses.negatives import NEVER


def cross_entropy(
    logits_of: Callable[[jax.Array, Any], jax.Array],
    embeddings: jax.Array,
    tables: Any,
    labels: jax.Array,
    *,
    true_logit: Callable[[jax.Array], jax.Array] = lambda logit: logit,
    cost: int = 2,
) -> jax.Array:
    """A loss per label.

    Args:
        logits_of: From `[batch, dim]` embeddings and a part of the tables to `[batch, classes]`.
        embeddings: `[..., dim]`.
        tables: A pytree of `[classes, ...]` arrays.
        labels: `[...]`.
        true_logit: What takes the place of each example's own logit.
        cost: As for `blocks.over_classes`.
    """
    rows = embeddings.reshape(-1, embeddings.shape[-1])

    def summed(part: Any, classes: jax.Array) -> tuple[jax.Array, ...]:
        logits = logits_of(rows, part).reshape(*labels.shape, -1)
        is_own = labels[..., None] == classes
        others = jnp.where(is_own | (classes < 0), NEVER, logits)
        top = jax.lax.stop_gradient(others.max(axis=-1))
        return top, jnp.exp(others - top[..., None]).sum(axis=-1), logits.sum(-1, where=is_own)

    tops, sums, own = blocks.over_classes(summed, rows, tables, cost=cost)
    largest = tops.max(axis=0)
    rest = jnp.log(jnp.sum(sums * jnp.exp(tops - largest), axis=0))
    losses = jax.nn.softplus((largest - true_logit(own.sum(axis=0))) + rest)
    return unless_unknown(losses, labels, len(jax.tree.leaves(tables)[0]))
