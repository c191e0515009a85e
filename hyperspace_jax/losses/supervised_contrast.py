"""SupCon, which draws all the examples of a class together at once."""

from __future__ import annotations

from collections.abc import Hashable

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from hyperspace_jax.geometry import sphere
from hyperspace_jax.losses import negatives
from hyperspace_jax.losses.batches import classmates, shared, whole_batch
from hyperspace_jax.losses.conventions import with_checks
from hyperspace_jax.registry.limits import Positive


@with_checks
def supcon(
    embeddings: ArrayLike,
    labels: ArrayLike,
    *,
    temperature: Positive = 0.1,
    where: ArrayLike | None = None,
    axis_name: Hashable | None = None,
    precision: str = "float32",
) -> jax.Array:
    """Supervised contrastive loss (Khosla et al., NeurIPS 2020), the form with the sum outside.

        loss_i = log Σ_{j≠i} exp(s_ij) − mean of s_ip over the other examples p of i's class

    Here s is the cosine over the temperature. Augmented views are just more examples.

    Args:
        embeddings: `[batch, dim]`, of any float type and length.
        labels: `[batch]` integers.
        temperature: Divides the cosines.
        where: `[batch]`, false for examples to leave out.
        axis_name: The batch axis of your own `pmap` or `shard_map`, to see all devices' examples.
        precision: "bfloat16" rounds the factors of the cosines under the logarithm, for speed.

    Returns:
        The mean over the examples that have a positive, or 0 if none has.

    Examples:
        >>> round(float(supcon(jnp.ones((3, 2)), jnp.array([7, 7, 7]))), 4)  # log 2
        0.6931
    """
    embeddings, labels, mask = whole_batch(embeddings, labels, where, axis_name)
    unit = sphere.normalize(embeddings)
    scaled, (sums, positives) = unit / temperature, classmates(unit, labels, mask)
    # Each example is a class of its own, so its negatives are all the other examples.
    form = negatives.Form(class_bias=jnp.where(mask, 0, negatives.NEVER))
    others = negatives.of(scaled, unit, jnp.arange(len(unit)), form, precision)
    losses = others.logsumexp(-jnp.sum(scaled * sums, axis=1) / jnp.maximum(positives, 1))
    anchors = positives > 0
    return shared(jnp.sum(losses, where=anchors) / jnp.maximum(anchors.sum(), 1), axis_name)
