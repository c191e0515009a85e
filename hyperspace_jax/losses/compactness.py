"""Terms that tighten classes, to be added to cross-entropy."""

from __future__ import annotations

from collections.abc import Hashable

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from hyperspace_jax.geometry import sphere
from hyperspace_jax.losses.batches import classmates, shared, whole_batch
from hyperspace_jax.losses.classes import checked, of_label
from hyperspace_jax.losses.conventions import with_checks
from hyperspace_jax.registry.limits import NotNegative


@with_checks
def center(embeddings: ArrayLike, centers: ArrayLike, labels: ArrayLike) -> jax.Array:
    """Center loss (Wen et al., ECCV 2016): |x − c_y|² / 2.

    Args:
        embeddings: `[batch, dim]`, of any float type.
        centers: `[classes, dim]`.
        labels: `[batch]` integers in `[0, classes)`.

    Returns:
        `[batch]` losses, in float32 or wider. A label out of range gives NaN.

    Examples:
        >>> center(jnp.array([[3.0, 4.0]]), jnp.zeros((2, 2)), jnp.array([1])).tolist()
        [12.5]
    """
    embeddings, centers, labels = checked(embeddings, centers, labels)
    return jnp.sum((embeddings - of_label(centers, labels)) ** 2, axis=-1) / 2


@with_checks
def orthogonal_projection(
    embeddings: ArrayLike,
    labels: ArrayLike,
    *,
    gamma: NotNegative = 0.5,
    where: ArrayLike | None = None,
    axis_name: Hashable | None = None,
) -> jax.Array:
    """Orthogonal Projection loss (Ranasinghe et al., ICCV 2021).

        loss = (1 − mean cosine of pairs within a class) + γ |mean cosine of the other pairs|

    Args:
        embeddings: `[batch, dim]`, of any float type and length.
        labels: `[batch]` integers.
        gamma: γ.
        where: `[batch]`, false for examples to leave out.
        axis_name: The batch axis of your own `pmap` or `shard_map`, to see all devices' examples.

    Returns:
        A scalar. A term that has no pair is 0.

    Examples:
        >>> labels = jnp.array([0, 0, 1])
        >>> round(float(orthogonal_projection(jnp.eye(2)[labels], labels)), 4)
        0.0
    """
    embeddings, labels, mask = whole_batch(embeddings, labels, where, axis_name)
    unit = sphere.normalize(embeddings)
    sums, mates = classmates(unit, labels, mask)
    strangers = jnp.where(mask, mask.sum() - mates - 1, 0)

    def mean(values: jax.Array, pairs: jax.Array) -> jax.Array:
        return jnp.sum(values, where=pairs > 0) / jnp.maximum(pairs.sum(dtype=unit.dtype), 1)

    within = mean(mates - jnp.sum(unit * sums, axis=1), mates)
    between = mean(jnp.sum(unit * (unit.sum(axis=0) - sums - unit), axis=1), strangers)
    loss = within + gamma * jnp.abs(between)
    return shared(loss, axis_name)
