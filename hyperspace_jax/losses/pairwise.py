"""The pair losses of metric learning, which compare each anchor with its positives and negatives.

Here d is the distance and s the similarity. On the sphere, s is the cosine and d = √(2 − 2s). In
the other spaces s is −d. For an anchor, p runs over the other examples of its class, and n over
those of other classes. The defaults and the means are those of pytorch-metric-learning 2.9.
"""

from __future__ import annotations

from collections.abc import Hashable

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from hyperspace_jax.losses import triplets
from hyperspace_jax.losses.conventions import require_base, require_margins, with_checks
from hyperspace_jax.losses.negatives import NEVER
from hyperspace_jax.losses.pairing import Masks, Pairing, References
from hyperspace_jax.losses.spaces import Space
from hyperspace_jax.registry.limits import Fraction, NotNegative, Positive

Terms = tuple[jax.Array, jax.Array]


@with_checks
def contrastive(
    embeddings: ArrayLike,
    labels: ArrayLike | None = None,
    *,
    positive_margin: NotNegative = 0.0,
    negative_margin: Positive = 1.0,
    pairs: Masks | None = None,
    references: References | None = None,
    metric: str = "sphere",
    c: ArrayLike | None = None,
    where: ArrayLike | None = None,
    axis_name: Hashable | None = None,
    precision: str = "float32",
) -> jax.Array:
    """Contrastive loss (Hadsell, Chopra and LeCun, CVPR 2006), without the paper's squares.

        loss = mean⁺(d_p − positive_margin) + mean⁺(negative_margin − d_n)

    Here mean⁺ is the mean of the terms above zero, and 0 if there is none.

    Args:
        embeddings: `[batch, dim]`, of any float type. These are the anchors.
        labels: `[batch]` integers. They may be left out if `pairs` is given.
        positive_margin: Positives nearer than this cost nothing.
        negative_margin: Negatives farther than this cost nothing.
        pairs: Two boolean `[batch, references]` masks, from a miner or your own: each anchor's
            positives and its negatives. They take the place of the labels.
        references: `(embeddings, labels)`, or a `CrossBatchMemory`. The anchors are then paired
            with these alone, and not with each other.
        metric: "sphere" compares directions. "euclidean", "poincare" and "lorentz" take the
            embeddings as they are, the last two as tangent vectors, and need margins of their own.
        c: With the last two, the curvature is −c. By default it is 1.
        where: `[batch]`, false for examples to leave out.
        axis_name: The batch axis of your own `pmap` or `shard_map`. Each device then pairs its
            anchors with all devices' examples, so `pairs` is `[own batch, whole batch]`.
        precision: "bfloat16" rounds the factors of the cosines, for speed. It needs the sphere.

    Returns:
        A scalar, in float32 or wider.

    Examples:
        >>> points = jnp.array([[0.0, 0.0], [3.0, 4.0]])
        >>> float(contrastive(points, jnp.array([7, 7]), metric="euclidean"))
        5.0
    """
    require_margins(positive_margin, negative_margin)

    def terms(block: Pairing) -> Terms:
        distances, masks = block.distances(), block.masks()
        excess = jnp.where(masks[0], distances - positive_margin, negative_margin - distances)
        active = [mask & (excess > 0) for mask in masks]
        sums = jnp.stack([excess.sum(axis=1, where=mask) for mask in active])
        return sums, jnp.stack([mask.sum(axis=1, dtype=sums.dtype) for mask in active])

    space = Space.of(metric, c, precision)
    return Pairing.of(embeddings, labels, pairs, references, space, where, axis_name).mean(terms)


@with_checks
def triplet(
    embeddings: ArrayLike,
    labels: ArrayLike | None = None,
    *,
    margin: NotNegative = 0.05,
    semihard: bool = False,
    squared: bool = False,
    pairs: Masks | None = None,
    references: References | None = None,
    metric: str = "sphere",
    c: ArrayLike | None = None,
    where: ArrayLike | None = None,
    axis_name: Hashable | None = None,
    precision: str = "float32",
) -> jax.Array:
    """Triplet loss (Schroff et al., CVPR 2015), on distances unless `squared` is set.

        loss = mean⁺(d_p − d_n + margin), over every positive and negative of each anchor

    `semihard` keeps only the triplets with d_n > d_p. No array of triplets is ever made.

    Args:
        embeddings: `[batch, dim]`, of any float type.
        labels: `[batch]` integers. They may be left out if `pairs` is given.
        margin: How much farther than a positive a negative must be to cost nothing.
        semihard: Whether to leave out triplets whose negative is the nearer.
        squared: Whether d is the squared distance, as in the paper: 2 − 2 cos on the sphere.
        pairs: Two boolean `[batch, references]` masks, the positives and the negatives, in place of
            the labels.
        references: `(embeddings, labels)` or a `CrossBatchMemory`, with which alone the anchors are
            paired.
        metric: "sphere", "euclidean", "poincare" or "lorentz", as for `contrastive`.
        c: With the last two, the curvature is −c. By default it is 1.
        where: `[batch]`, false for examples to leave out.
        axis_name: The batch axis of your own `pmap` or `shard_map`, to see all devices' examples.
        precision: "bfloat16" speeds up the large matrix product on an accelerator.

    Returns:
        A scalar, in float32 or wider.

    Examples:
        >>> points = jnp.array([[0.0], [3.0], [1.0]])
        >>> float(triplet(points, jnp.array([7, 7, 8]), margin=1.0, metric="euclidean"))
        2.5
    """

    def terms(block: Pairing) -> Terms:
        if squared and metric == "sphere":
            distances = 2 - 2 * block.similarities()
        else:
            distances = block.distances() ** 2 if squared else block.distances()
        fixed = jax.lax.stop_gradient((distances, jnp.asarray(margin, distances.dtype)))
        uses = triplets.uses(*fixed, *block.masks(), semihard=semihard)
        counts = jnp.maximum(uses, 0).sum(axis=1)
        return jnp.sum(uses * distances, axis=1) + margin * counts, counts

    space = Space.of(metric, c, precision)
    return Pairing.of(embeddings, labels, pairs, references, space, where, axis_name).mean(terms)


@with_checks
def multi_similarity(
    embeddings: ArrayLike,
    labels: ArrayLike | None = None,
    *,
    alpha: Positive = 2.0,
    beta: Positive = 50.0,
    base: float = 0.5,
    pairs: Masks | None = None,
    references: References | None = None,
    metric: str = "sphere",
    c: ArrayLike | None = None,
    where: ArrayLike | None = None,
    axis_name: Hashable | None = None,
    precision: str = "float32",
) -> jax.Array:
    """Multi-similarity loss (Wang et al., CVPR 2019): the mean over all anchors of

        log(1 + Σ_p exp(−α (s − base))) / α + log(1 + Σ_n exp(β (s − base))) / β

    The paper also mines its pairs, with `miners.multi_similarity`. Off the sphere, `base` is minus
    a distance.

    Args:
        embeddings: `[batch, dim]`, of any float type.
        labels: `[batch]` integers. They may be left out if `pairs` is given.
        alpha: α.
        beta: β.
        base: The similarity that parts positives from negatives.
        pairs: Two boolean `[batch, references]` masks, the positives and the negatives, in place of
            the labels.
        references: `(embeddings, labels)` or a `CrossBatchMemory`, with which alone the anchors are
            paired.
        metric: "sphere", "euclidean", "poincare" or "lorentz", as for `contrastive`.
        c: With the last two, the curvature is −c. By default it is 1.
        where: `[batch]`, false for examples to leave out.
        axis_name: The batch axis of your own `pmap` or `shard_map`, to see all devices' examples.
        precision: "bfloat16" speeds up the large matrix product on an accelerator.

    Returns:
        A scalar, in float32 or wider.

    Examples:
        >>> multi_similarity(jnp.eye(4), jnp.array([0, 0, 1, 1])).shape
        ()
    """
    require_base(base, metric)

    def terms(block: Pairing) -> Terms:
        positives, negatives = block.masks()
        logits = jnp.where(positives, -alpha, beta) * (block.similarities() - base)
        pull, push = map(jax.nn.softplus, _logsumexps(logits, positives, negatives))
        return pull / alpha + push / beta, block.anchors.where

    space = Space.of(metric, c, precision)
    return Pairing.of(embeddings, labels, pairs, references, space, where, axis_name).mean(terms)


@with_checks
def circle(
    embeddings: ArrayLike,
    labels: ArrayLike | None = None,
    *,
    margin: Fraction = 0.4,
    scale: Positive = 80.0,
    pairs: Masks | None = None,
    references: References | None = None,
    metric: str = "sphere",
    where: ArrayLike | None = None,
    axis_name: Hashable | None = None,
    precision: str = "float32",
) -> jax.Array:
    """Circle loss (Sun et al., CVPR 2020): the mean, over the anchors that have both kinds, of

        log(1 + Σ_n exp(γ a_n (s − m)) Σ_p exp(−γ a_p (s − 1 + m)))

    Here m is `margin` and γ is `scale`. No gradient flows through the weights a_n = max(s + m, 0)
    and a_p = max(1 + m − s, 0). It is defined on the sphere alone.

    Args:
        embeddings: `[batch, dim]`, of any float type.
        labels: `[batch]` integers. They may be left out if `pairs` is given.
        margin: m.
        scale: γ.
        pairs: Two boolean `[batch, references]` masks, the positives and the negatives, in place of
            the labels.
        references: `(embeddings, labels)` or a `CrossBatchMemory`, with which alone the anchors are
            paired.
        metric: Only "sphere".
        where: `[batch]`, false for examples to leave out.
        axis_name: The batch axis of your own `pmap` or `shard_map`, to see all devices' examples.
        precision: "bfloat16" speeds up the large matrix product on an accelerator.

    Returns:
        A scalar, in float32 or wider.

    Examples:
        >>> circle(jnp.eye(4), jnp.array([0, 0, 1, 1])).shape
        ()
    """
    if metric != "sphere":
        raise ValueError(f'metric must be "sphere" for the circle loss, but is {metric!r}.')

    def terms(block: Pairing) -> Terms:
        cosines, (positives, negatives) = block.similarities(), block.masks()
        errors = jnp.where(positives, 1 - cosines, cosines)
        logits = scale * jax.lax.stop_gradient(jnp.maximum(errors + margin, 0)) * (errors - margin)
        pull, push = _logsumexps(logits, positives, negatives)
        return jax.nn.softplus(pull + push), jnp.minimum(pull, push) > NEVER / 2

    space = Space.of(metric, None, precision)
    return Pairing.of(embeddings, labels, pairs, references, space, where, axis_name).mean(terms)


@with_checks
def ntxent(
    embeddings: ArrayLike,
    labels: ArrayLike | None = None,
    *,
    temperature: Positive = 0.07,
    pairs: Masks | None = None,
    references: References | None = None,
    metric: str = "sphere",
    c: ArrayLike | None = None,
    where: ArrayLike | None = None,
    axis_name: Hashable | None = None,
    precision: str = "float32",
) -> jax.Array:
    """NT-Xent, or InfoNCE (Chen et al., ICML 2020): the mean over the positive pairs of

        log(1 + Σ_n exp((s_n − s_p) / temperature))

    With neither labels nor pairs, give `[examples, views, dim]` embeddings. The views of an example
    are then each other's positives, as in SimCLR, and `where` is `[examples]`.

    Args:
        embeddings: `[batch, dim]`, or `[examples, views, dim]`.
        labels: `[batch]` integers. They may be left out if `pairs` is given.
        temperature: It divides the similarities.
        pairs: Two boolean `[batch, references]` masks, the positives and the negatives, in place of
            the labels.
        references: `(embeddings, labels)` or a `CrossBatchMemory`, with which alone the anchors are
            paired.
        metric: "sphere", "euclidean", "poincare" or "lorentz", as for `contrastive`.
        c: With the last two, the curvature is −c. By default it is 1.
        where: `[batch]`, false for examples to leave out.
        axis_name: The batch axis of your own `pmap` or `shard_map`, to see all devices' examples.
        precision: "bfloat16" speeds up the large matrix product on an accelerator.

    Returns:
        A scalar, in float32 or wider.

    Examples:
        >>> round(float(ntxent(jnp.ones((2, 2, 5)))), 4)  # log 3
        1.0986
    """
    if labels is None and pairs is None and references is None:
        embeddings, labels, where = _views_as_classes(jnp.asarray(embeddings), where, axis_name)

    def terms(block: Pairing) -> Terms:
        logits, (positives, negatives) = block.similarities() / temperature, block.masks()
        _, push = _logsumexps(logits, jnp.zeros_like(positives), negatives)
        losses = jax.nn.softplus(push[:, None] - logits)
        return losses.sum(axis=1, where=positives), positives.sum(axis=1, dtype=losses.dtype)

    space = Space.of(metric, c, precision)
    return Pairing.of(embeddings, labels, pairs, references, space, where, axis_name).mean(terms)


def _views_as_classes(
    embeddings: jax.Array, where: ArrayLike | None, axis_name: Hashable | None
) -> tuple[jax.Array, jax.Array, jax.Array | None]:
    if embeddings.ndim != 3 or embeddings.shape[1] < 2:
        raise ValueError(
            f"With no labels, embeddings must be [examples, views, dim], but have shape "
            f"{embeddings.shape}. Give jnp.stack([first_view, second_view], axis=1)."
        )
    count, views, _ = embeddings.shape
    first = 0 if axis_name is None else count * jax.lax.axis_index(axis_name)
    mask = None if where is None else jnp.asarray(where).repeat(views)
    return jax.lax.collapse(embeddings, 0, 2), first + jnp.arange(count).repeat(views), mask


def _logsumexps(logits: jax.Array, first: jax.Array, second: jax.Array) -> list[jax.Array]:
    """Along each row, over two masks that do not overlap, with one exponential for both."""
    fixed = jax.lax.stop_gradient(logits)
    tops = [fixed.max(axis=1, where=mask, initial=NEVER) for mask in (first, second)]
    shifted = logits - jnp.where(first, tops[0][:, None], tops[1][:, None])
    powers = jnp.exp(jnp.where(first | second, shifted, 0))
    sums = (powers.sum(axis=1, where=mask) for mask in (first, second))
    return [
        top + jnp.log(jnp.where(each > 0, each, 1)) for top, each in zip(tops, sums, strict=True)
    ]
