"""Losses that compare the rows of a batch with each other."""

from collections.abc import Hashable

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from hyperspace_jax.geometry import sphere
from hyperspace_jax.losses.batches import shared, whole_batch


def supcon(
    embeddings: ArrayLike,
    labels: ArrayLike,
    *,
    temperature: float = 0.1,
    where: ArrayLike | None = None,
    axis_name: Hashable | None = None,
) -> jax.Array:
    """Supervised contrastive loss (Khosla et al., NeurIPS 2020), the form with the sum outside.

        loss_i = log Σ_{j≠i} exp(s_ij) − mean of s_ip over the other rows p of i's class

    Here s is the cosine over the temperature. Augmented views are just more rows.

    Args:
        embeddings: `[batch, dim]`, of any float type and length.
        labels: `[batch]` integers.
        temperature: Divides the cosines.
        where: `[batch]`, false for rows to leave out.
        axis_name: The batch axis of your own `pmap` or `shard_map`, to see all devices' rows.

    Returns:
        The mean over the rows that have a positive, or 0 if none has.

    Example:
        >>> round(float(supcon(jnp.ones((3, 2)), jnp.array([7, 7, 7]))), 4)  # log 2
        0.6931
    """
    embeddings, labels, mask = whole_batch(embeddings, labels, where, axis_name)
    logits = sphere.pairwise_cosine(embeddings, embeddings) / temperature
    others = mask[:, None] & mask & ~jnp.eye(len(mask), dtype=bool)
    positive = others & (labels[:, None] == labels)
    positives = positive.sum(axis=1)
    # A finite filler keeps the gradient of a row with no others finite.
    normalizer = jax.nn.logsumexp(jnp.where(others, logits, -1e30), axis=1)
    losses = normalizer - jnp.sum(logits, axis=1, where=positive) / jnp.maximum(positives, 1)
    anchors = positives > 0
    return shared(jnp.sum(losses, where=anchors) / jnp.maximum(anchors.sum(), 1), axis_name)
