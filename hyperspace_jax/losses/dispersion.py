"""CIDER: classes that are compact around prototypes, and prototypes that are dispersed."""

from __future__ import annotations

import math
from collections.abc import Hashable

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from hyperspace_jax.distributed.meshes import placed_freely
from hyperspace_jax.geometry import sphere
from hyperspace_jax.losses import negatives
from hyperspace_jax.losses.angular import normface
from hyperspace_jax.losses.batches import shared, whole_batch
from hyperspace_jax.losses.classes import checked
from hyperspace_jax.losses.conventions import with_checks
from hyperspace_jax.registry.limits import BelowOne, NotNegative, Positive


@with_checks
def cider(
    embeddings: ArrayLike,
    prototypes: ArrayLike,
    labels: ArrayLike,
    *,
    temperature: Positive = 0.1,
    compactness_weight: NotNegative = 2.0,
    momentum: BelowOne = 0.5,
    where: ArrayLike | None = None,
    axis_name: Hashable | None = None,
    precision: str = "float32",
) -> jax.Array:
    """CIDER (Ming et al., ICLR 2023), with the authors' values for CIFAR-100.

        loss = mean_i log mean_{j≠i} exp(μ_i·μ_j / T) + λ mean cross-entropy on the logits x̂·μ_j / T

    Here μ is `cider_prototypes` of the same arguments. The first term's gradient reaches the
    embeddings through μ, and the second takes μ as fixed. Keep μ for the next step.

    Args:
        embeddings: `[batch, dim]`, of any float type and length.
        prototypes: `[classes, dim]`, from the step before. They may start as zeros, and get no
            gradient.
        labels: `[batch]` integers in `[0, classes)`.
        temperature: T.
        compactness_weight: λ.
        momentum: What a prototype keeps of itself for each example of its class.
        where: `[batch]`, false for examples to leave out.
        axis_name: The batch axis of your own `pmap` or `shard_map`, to see all devices' examples.
        precision: "bfloat16" speeds up the large matrix product on an accelerator.

    Returns:
        A scalar, which can be negative. A label out of range gives NaN.

    Examples:
        >>> cider(jnp.eye(4), jnp.eye(2, 4), jnp.array([0, 0, 1, 1])).shape
        ()
    """
    embeddings, labels, mask = whole_batch(embeddings, labels, where, axis_name)
    moved = _moved(embeddings, prototypes, labels, mask, momentum)
    fixed, count = jax.lax.stop_gradient(moved), len(moved)
    pull = normface(embeddings, fixed, labels, scale=1 / temperature, precision=precision)
    loss = compactness_weight * pull.sum(where=mask) / jnp.maximum(mask.sum(), 1)
    if count > 1:
        form = negatives.Form(row_gain=1 / temperature)
        others = negatives.of(moved, moved, jnp.arange(count), form, precision)
        loss += others.logsumexp(-math.log(count - 1)).mean()
    return shared(loss, axis_name)


def cider_prototypes(
    embeddings: ArrayLike,
    prototypes: ArrayLike,
    labels: ArrayLike,
    *,
    momentum: float = 0.5,
    where: ArrayLike | None = None,
    axis_name: Hashable | None = None,
) -> jax.Array:
    """The `[classes, dim]` prototypes after this batch.

        μ ← normalize(mⁿ μ + (1 − mⁿ) mean of the class's n unit embeddings)

    The authors take the examples one by one. This is the same for one example of a class, and for
    more it depends neither on their order nor on their devices.

    Args:
        embeddings: `[batch, dim]`, of any float type.
        prototypes: `[classes, dim]`, from the last step.
        labels: `[batch]` integers in `[0, classes)`.
        momentum: m.
        where: `[batch]`, false for examples to leave out.
        axis_name: The batch axis of your own `pmap` or `shard_map`, to see all devices' examples.

    Returns:
        `[classes, dim]` prototypes of length 1.

    Examples:
        >>> cider_prototypes(jnp.array([[0.0, 3.0]]), jnp.zeros((2, 2)), jnp.array([1])).tolist()
        [[0.0, 0.0], [0.0, 1.0]]
    """
    batch = whole_batch(embeddings, labels, where, axis_name)
    moved = placed_freely(
        lambda own: _moved(own[0], own[3], own[1], own[2], momentum),
        (*batch, before := jnp.asarray(prototypes)),
        before,
    )
    return shared(jax.lax.stop_gradient(moved), axis_name)


def _moved(
    embeddings: jax.Array,
    prototypes: ArrayLike,
    labels: jax.Array,
    mask: jax.Array,
    momentum: ArrayLike,
) -> jax.Array:
    embeddings, prototypes, labels = checked(embeddings, prototypes, labels)
    before = sphere.normalize(jax.lax.stop_gradient(prototypes))
    sums = jnp.zeros_like(before).at[labels].add(sphere.normalize(embeddings))
    sizes = jnp.zeros_like(before[:, :1]).at[labels].add(mask[:, None].astype(before.dtype))
    kept = momentum**sizes
    return sphere.normalize(kept * before + (1 - kept) * sums / jnp.maximum(sizes, 1))
