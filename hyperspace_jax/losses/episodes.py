"""The loss of few-shot learning, for which a batch is an episode."""

from __future__ import annotations

from collections.abc import Hashable

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from hyperspace_jax.geometry import euclidean
from hyperspace_jax.losses.batches import shared, whole_batch
from hyperspace_jax.losses.conventions import with_checks
from hyperspace_jax.registry.limits import Count


@with_checks
def prototypical(
    embeddings: ArrayLike,
    labels: ArrayLike,
    *,
    shots: Count = 1,
    where: ArrayLike | None = None,
    axis_name: Hashable | None = None,
) -> jax.Array:
    """Prototypical networks' loss (Snell, Swersky and Zemel, NeurIPS 2017).

    The first `shots` examples of each class in the batch are its support, and their mean is its
    prototype. The others are queries, and the loss is the mean over those of

        −log softmax(−|z − p_k|²) at the query's own class

    Args:
        embeddings: `[batch, dim]`, of any float type.
        labels: `[batch]` integers.
        shots: The support examples of each class.
        where: `[batch]`, false for examples to leave out.
        axis_name: The batch axis of your own `pmap` or `shard_map`, to see all devices' examples.

    Returns:
        A scalar, in float32 or wider. It is 0 if no class has a query.

    Examples:
        >>> points = jnp.array([[0.0], [2.0], [1.0]])  # The query is as near to each prototype.
        >>> round(float(prototypical(points, jnp.array([7, 8, 7]))), 4)  # log 2
        0.6931
    """
    points, labels, mask = whole_batch(embeddings, labels, where, axis_name)
    alike = (labels[:, None] == labels) & mask
    earlier = jnp.tril(alike, -1).sum(axis=1)
    first = alike.argmax(axis=1)  # A class's prototype takes the place of its first example.
    is_support, is_query = mask & (earlier < shots), mask & (earlier >= shots)
    sums = jnp.zeros_like(points).at[first].add(jnp.where(is_support[:, None], points, 0))
    sizes = jnp.zeros(len(points), points.dtype).at[first].add(is_support)
    logits = -(euclidean.pairwise_distance(points, sums / jnp.maximum(sizes, 1)[:, None]) ** 2)
    own = jnp.take_along_axis(logits, first[:, None], axis=1)[:, 0]
    is_rival = (sizes > 0) | (first[:, None] == jnp.arange(len(points)))
    losses = jax.nn.logsumexp(logits, axis=1, where=is_rival) - own
    return shared(losses.sum(where=is_query) / jnp.maximum(is_query.sum(), 1), axis_name)
