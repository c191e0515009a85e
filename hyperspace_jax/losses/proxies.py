"""Losses that compare each embedding with one or more learnt proxies of each class."""

from __future__ import annotations

from collections.abc import Hashable

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from hyperspace_jax.geometry import sphere
from hyperspace_jax.losses import any_logits, blocks
from hyperspace_jax.losses.angular import widened
from hyperspace_jax.losses.batches import shared, whole_batch
from hyperspace_jax.losses.classes import checked, checked_centers, unless_unknown
from hyperspace_jax.losses.conventions import AcuteAngle, require_base, with_checks
from hyperspace_jax.losses.negatives import NEVER
from hyperspace_jax.losses.spaces import Space
from hyperspace_jax.registry.limits import NotNegative, Positive

_COST = 4  # Of a block's distances and logits, beside a plain softmax's.


@with_checks
def proxy_nca(
    embeddings: ArrayLike,
    weights: ArrayLike,
    labels: ArrayLike,
    *,
    scale: Positive = 1.0,
    metric: str = "sphere",
    c: ArrayLike | None = None,
    precision: str = "float32",
) -> jax.Array:
    """Proxy-NCA (Movshovitz-Attias et al., ICCV 2017): cross-entropy on the logits −scale d_j².

    The true class is in the denominator too, as in ProxyNCA++ and pytorch-metric-learning.

    Args:
        embeddings: `[batch, dim]`, of any float type.
        weights: `[classes, dim]`, a proxy per class.
        labels: `[batch]` integers in `[0, classes)`.
        scale: Multiplies the squared distances.
        metric: "sphere", "euclidean", "poincare" or "lorentz", as for `contrastive`.
        c: With the last two, the curvature is −c. By default it is 1.
        precision: "bfloat16" rounds the factors of the cosines, for speed. It needs the sphere.

    Returns:
        `[batch]` losses, in float32 or wider. A label out of range gives NaN.

    Examples:
        >>> round(float(proxy_nca(jnp.eye(2), jnp.eye(2), jnp.arange(2))[0]), 4)  # log(1 + 1/e²)
        0.1269
    """
    embeddings, weights, labels = checked(embeddings, weights, labels)
    space = Space.of(metric, c, precision)

    def logits_of(x: jax.Array, part: jax.Array) -> jax.Array:
        return -scale * space.squared_distances(x, space.points(part))

    return any_logits.cross_entropy(
        logits_of, space.points(embeddings), weights, labels, cost=_COST
    )


@with_checks
def proxy_anchor(
    embeddings: ArrayLike,
    weights: ArrayLike,
    labels: ArrayLike,
    *,
    margin: NotNegative = 0.1,
    scale: Positive = 32.0,
    base: float = 0.0,
    metric: str = "sphere",
    c: ArrayLike | None = None,
    where: ArrayLike | None = None,
    axis_name: Hashable | None = None,
    precision: str = "float32",
) -> jax.Array:
    """Proxy-Anchor (Kim et al., CVPR 2020), a scalar for the whole batch.

        loss = mean over the batch's classes of log(1 + Σ_own exp(−α (s − m)))
             + mean over all classes of log(1 + Σ_others exp(α (s + m)))

    Here s is the similarity of a proxy and an example, less `base`; m is `margin` and α is `scale`.
    The paper has no `base`. Off the sphere, where similarities are minus distances, set it to minus
    the distance that is to part a class from the others.

    Args:
        embeddings: `[batch, dim]`, of any float type.
        weights: `[classes, dim]`, a proxy per class.
        labels: `[batch]` integers in `[0, classes)`.
        margin: m.
        scale: α.
        base: It is taken off every similarity.
        metric: "sphere", "euclidean", "poincare" or "lorentz", as for `contrastive`.
        c: With the last two, the curvature is −c. By default it is 1.
        where: `[batch]`, false for examples to leave out.
        axis_name: The batch axis of your own `pmap` or `shard_map`, to see all devices' examples.
        precision: "bfloat16" speeds up the large matrix product on an accelerator.

    Returns:
        A scalar, in float32 or wider.

    Examples:
        >>> proxy_anchor(jnp.eye(4), jnp.eye(2, 4), jnp.array([0, 0, 1, 1])).shape
        ()
    """
    require_base(base, metric)
    embeddings, labels, mask = whole_batch(embeddings, labels, where, axis_name)
    embeddings, weights, labels = checked(embeddings, weights, labels)
    space = Space.of(metric, c, precision)
    points = space.points(embeddings)

    def softplus_of_sum(logits: jax.Array, counted: jax.Array) -> jax.Array:
        return jax.nn.softplus(jax.nn.logsumexp(jnp.where(counted, logits, NEVER), axis=0)).sum()

    def summed(part: jax.Array, classes: jax.Array) -> jax.Array:
        logits = scale * (space.similarities(points, space.points(part)) - base)
        counts, is_own = mask[:, None] & (classes >= 0), labels[:, None] == classes
        pull = softplus_of_sum(scale * margin - logits, counts & is_own)
        push = softplus_of_sum(scale * margin + logits, counts & ~is_own)
        return jnp.stack([pull, push, (counts & is_own).any(axis=0).sum(dtype=pull.dtype)])

    pull, push, present = blocks.over_classes(summed, points, weights, cost=_COST).sum(axis=0)
    loss = pull / jnp.maximum(present, 1) + push / len(weights)
    return shared(unless_unknown(loss, labels, len(weights)).max(), axis_name)


@with_checks
def soft_triple(
    embeddings: ArrayLike,
    weights: ArrayLike,
    labels: ArrayLike,
    *,
    scale: Positive = 20.0,
    temperature: Positive = 0.1,
    margin: NotNegative = 0.01,
    metric: str = "sphere",
    c: ArrayLike | None = None,
    precision: str = "float32",
) -> jax.Array:
    """SoftTriple (Qian et al., ICCV 2019), for `[classes, centres, dim]` weights.

        S_j = Σ_k softmax_k(s_jk / temperature) s_jk

    It is cross-entropy on the logits scale S_j, with the true one scale (S_y − margin). The paper's
    term that merges a class's centres is left out, as in pytorch-metric-learning.

    Args:
        embeddings: `[batch, dim]`, of any float type.
        weights: `[classes, centres, dim]`.
        labels: `[batch]` integers in `[0, classes)`.
        scale: It multiplies the logits.
        temperature: That of the softmax over a class's centres.
        margin: It is taken off the true class's similarity.
        metric: "sphere", "euclidean", "poincare" or "lorentz", as for `contrastive`.
        c: With the last two, the curvature is −c. By default it is 1.
        precision: "bfloat16" speeds up the large matrix product on an accelerator.

    Returns:
        `[batch]` losses, in float32 or wider. A label out of range gives NaN.

    Examples:
        >>> embeddings, weights = jnp.ones((4, 8)), jnp.ones((2, 3, 8))
        >>> soft_triple(embeddings, weights, jnp.array([0, 0, 1, 1])).shape
        (4,)
    """
    embeddings, weights, labels = checked_centers(embeddings, weights, labels)
    space = Space.of(metric, c, precision)
    return any_logits.cross_entropy(
        lambda x, part: scale * softly_nearest(to_centers(space, x, part), temperature),
        space.points(embeddings),
        weights,
        labels,
        true_logit=lambda logit: logit - scale * margin,
        cost=_COST * weights.shape[1],
    )


@with_checks
def subcenter_arcface(
    embeddings: ArrayLike,
    weights: ArrayLike,
    labels: ArrayLike,
    *,
    margin: AcuteAngle = 0.5,
    scale: Positive = 64.0,
    precision: str = "float32",
) -> jax.Array:
    """Sub-center ArcFace (Deng et al., ECCV 2020): `arcface` on each class's nearest centre.

    Args:
        embeddings: `[batch, dim]`, of any float type.
        weights: `[classes, centres, dim]`.
        labels: `[batch]` integers in `[0, classes)`.
        margin: m, in radians.
        scale: s.
        precision: "bfloat16" speeds up the large matrix product on an accelerator.

    Returns:
        `[batch]` losses, in float32 or wider. A label out of range gives NaN.

    Examples:
        >>> embeddings, weights = jnp.ones((4, 8)), jnp.ones((2, 3, 8))
        >>> subcenter_arcface(embeddings, weights, jnp.array([0, 0, 1, 1])).shape
        (4,)
    """
    embeddings, weights, labels = checked_centers(embeddings, weights, labels)
    space, own_centers = Space.of(precision=precision), weights.at[labels].get(mode="clip")
    psi = widened(margin)(sphere.angle(embeddings[..., None, :], own_centers).min(axis=-1))
    return any_logits.cross_entropy(
        lambda x, part: scale * to_centers(space, x, part).max(axis=-1),
        space.points(embeddings),
        weights,
        labels,
        true_logit=lambda _: scale * psi,
        cost=_COST * weights.shape[1],
    )


def to_centers(space: Space, points: jax.Array, weights: jax.Array) -> jax.Array:
    """`[batch, classes, centres]` similarities."""
    centers = space.points(jax.lax.collapse(weights, 0, 2))
    return space.similarities(points, centers).reshape(len(points), *weights.shape[:2])


def softly_nearest(similarities: jax.Array, temperature: ArrayLike) -> jax.Array:
    return jnp.sum(jax.nn.softmax(similarities / temperature) * similarities, axis=-1)
