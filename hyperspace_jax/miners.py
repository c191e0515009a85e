"""Miners choose the pairs that a pair loss learns from. Give their result as its `pairs`.

Each returns two boolean `[batch, references]` masks, the positives and the negatives of each
anchor. So shapes are static, they work under `jit`, and no gradient flows through the choice.
"""

from __future__ import annotations

from collections.abc import Hashable

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from hyperspace_jax.losses.conventions import with_checks
from hyperspace_jax.losses.pairing import Pairing, References
from hyperspace_jax.losses.spaces import Space
from hyperspace_jax.registry.limits import NotNegative, Positive

__all__ = ["batch_hard", "distance_weighted", "multi_similarity"]


@with_checks
def batch_hard(
    embeddings: ArrayLike,
    labels: ArrayLike,
    *,
    references: References | None = None,
    metric: str = "sphere",
    c: ArrayLike | None = None,
    where: ArrayLike | None = None,
    axis_name: Hashable | None = None,
) -> tuple[jax.Array, jax.Array]:
    """Each anchor's farthest positive and nearest negative, if it has both (Hermans et al., 2017).

    Give the loss the same arguments.

    Args:
        embeddings: `[batch, dim]`, of any float type.
        labels: `[batch]` integers.
        references: `(embeddings, labels)` or a `CrossBatchMemory`, with which alone the anchors are
            paired.
        metric: "sphere", "euclidean", "poincare" or "lorentz", as for `contrastive`.
        c: With the last two, the curvature is −c. By default it is 1.
        where: `[batch]`, false for examples to leave out.
        axis_name: The batch axis of your own `pmap` or `shard_map`, to see all devices' examples.

    Returns:
        Two boolean `[batch, references]` masks: each anchor's positives and its negatives.

    Examples:
        >>> points, labels = jnp.array([[0.0], [1.0], [2.0], [4.0]]), jnp.array([7, 7, 7, 8])
        >>> [mask[0].tolist() for mask in batch_hard(points, labels, metric="euclidean")]
        [[False, False, True, False], [False, False, False, True]]
    """
    space = Space.of(metric, c)
    pairing = Pairing.of(embeddings, labels, None, references, space, where, axis_name)
    similarities, (positives, negatives) = (
        jax.lax.stop_gradient(pairing.similarities()),
        pairing.masks(),
    )
    has_both = (positives.any(axis=1) & negatives.any(axis=1))[:, None]

    def largest(values: jax.Array, mask: jax.Array) -> jax.Array:
        at = jnp.where(mask, values, -jnp.inf).argmax(axis=1, keepdims=True)
        return has_both & (at == jnp.arange(mask.shape[1]))

    return largest(-similarities, positives), largest(similarities, negatives)


@with_checks
def multi_similarity(
    embeddings: ArrayLike,
    labels: ArrayLike,
    *,
    epsilon: NotNegative | jax.Array = 0.1,
    references: References | None = None,
    metric: str = "sphere",
    c: ArrayLike | None = None,
    where: ArrayLike | None = None,
    axis_name: Hashable | None = None,
) -> tuple[jax.Array, jax.Array]:
    """The pairs within `epsilon` of being out of order (Wang et al., CVPR 2019).

    It keeps the positives with s_p − ε below the anchor's largest s_n, and the negatives with
    s_n + ε above its least s_p.

    Args:
        embeddings: `[batch, dim]`, of any float type.
        labels: `[batch]` integers.
        epsilon: ε.
        references: `(embeddings, labels)` or a `CrossBatchMemory`, with which alone the anchors are
            paired.
        metric: "sphere", "euclidean", "poincare" or "lorentz", as for `contrastive`.
        c: With the last two, the curvature is −c. By default it is 1.
        where: `[batch]`, false for examples to leave out.
        axis_name: The batch axis of your own `pmap` or `shard_map`, to see all devices' examples.

    Returns:
        Two boolean `[batch, references]` masks: each anchor's positives and its negatives.

    Examples:
        >>> points, labels = jnp.eye(4), jnp.array([0, 0, 1, 1])
        >>> [int(mask.sum()) for mask in multi_similarity(points, labels)]
        [4, 8]
    """
    space = Space.of(metric, c)
    pairing = Pairing.of(embeddings, labels, None, references, space, where, axis_name)
    similarities, (positives, negatives) = (
        jax.lax.stop_gradient(pairing.similarities()),
        pairing.masks(),
    )
    largest = similarities.max(axis=1, keepdims=True, where=negatives, initial=-jnp.inf)
    least = similarities.min(axis=1, keepdims=True, where=positives, initial=jnp.inf)
    return (
        positives & (similarities - epsilon < largest),
        negatives & (similarities + epsilon > least),
    )


@with_checks
def distance_weighted(
    embeddings: ArrayLike,
    labels: ArrayLike,
    *,
    key: jax.Array,
    min_distance: Positive = 0.5,
    max_distance: Positive = 1.4,
    references: References | None = None,
    where: ArrayLike | None = None,
    axis_name: Hashable | None = None,
) -> tuple[jax.Array, jax.Array]:
    """All positives, and a random negative for each (Wu et al., ICCV 2017). It needs the sphere.

    A negative at the distance d is drawn in proportion to 1 / q(d), where
    q(d) = d^(dim − 2) (1 − d²/4)^((dim − 3)/2) is the density of distances between random points.
    One that is drawn twice for an anchor counts once.

    Args:
        embeddings: `[batch, dim]`, of any float type and length.
        labels: `[batch]` integers.
        key: The same on every device.
        min_distance: Nearer negatives are drawn as often as one at this distance.
        max_distance: Farther negatives are drawn, evenly, only by an anchor that has no others.
        references: As for `losses.contrastive`.
        where: As for `losses.contrastive`.
        axis_name: As for `losses.contrastive`.

    Returns:
        Two boolean `[batch, references]` masks: each anchor's positives and its negatives.

    Examples:
        >>> points, labels = jnp.eye(4), jnp.array([0, 0, 1, 1])
        >>> positives, negatives = distance_weighted(points, labels, key=jax.random.key(0))
        >>> int(positives.sum())
        4
    """
    if not 0 < min_distance <= max_distance < 2:
        raise ValueError(
            f"min_distance and max_distance must be in order between 0 and 2, but are "
            f"{min_distance} and {max_distance}."
        )
    pairing = Pairing.of(embeddings, labels, None, references, Space.of(), where, axis_name)
    distances, (positives, negatives) = jax.lax.stop_gradient(pairing.distances()), pairing.masks()
    (count, dim), near = pairing.anchors.points.shape, negatives & (distances < max_distance)
    d = jnp.clip(distances, min_distance, max_distance)
    log_density = (dim - 2) * jnp.log(d) + (dim - 3) / 2 * jnp.log1p(-(d**2) / 4)
    allowed = jnp.where(near.any(axis=1, keepdims=True), near, negatives)
    chances = jax.nn.softmax(-log_density, where=allowed)

    first = 0 if axis_name is None else count * jax.lax.axis_index(axis_name)
    keys = jax.vmap(jax.random.fold_in, (None, 0))(key, first + jnp.arange(count))
    # Evenly spaced draws from a random start need no sort, and each has the stated chances.
    draws, start = positives.sum(axis=1, keepdims=True), jax.vmap(jax.random.uniform)(keys)
    reached = jnp.floor(start[:, None] + draws * jnp.cumsum(chances, axis=1))
    return positives, allowed & (jnp.diff(reached, prepend=0) > 0)
