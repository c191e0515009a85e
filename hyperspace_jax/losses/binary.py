"""A loss with one binary task per class, and no softmax."""

from __future__ import annotations

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from hyperspace_jax.geometry import sphere
from hyperspace_jax.losses import blocks
from hyperspace_jax.losses.classes import checked, unless_unknown
from hyperspace_jax.losses.conventions import AtLeastOne, with_checks
from hyperspace_jax.losses.products import products
from hyperspace_jax.registry.limits import BelowOne, Between, Positive


@with_checks
def sphereface2(
    embeddings: ArrayLike,
    weights: ArrayLike,
    labels: ArrayLike,
    *,
    bias: ArrayLike = 0.0,
    margin: BelowOne = 0.4,
    scale: Positive = 40.0,
    positive_weight: Between = 0.7,
    power: AtLeastOne = 3.0,
    precision: str = "float32",
) -> jax.Array:
    """SphereFace2 (Wen et al., ICLR 2022), with g_j = 2 ((cos θ_j + 1) / 2)^t − 1.

        loss = (λ/r) softplus(−r (g_y − m) − b) + ((1 − λ)/r) Σ_{j≠y} softplus(r (g_j + m) + b)

    Args:
        embeddings: `[batch, dim]`, of any float type and length.
        weights: `[classes, dim]`. Only their directions count.
        labels: `[batch]` integers in `[0, classes)`.
        bias: b, a scalar that training learns.
        margin: m.
        scale: r.
        positive_weight: λ.
        power: t, at least 1.
        precision: "bfloat16" speeds up the large matrix product on an accelerator.

    Returns:
        `[batch]` losses, in float32 or wider. A label out of range gives NaN.

    Examples:
        >>> embeddings, weights, labels = jnp.ones((4, 2)), jnp.eye(2), jnp.array([0, 0, 1, 1])
        >>> sphereface2(embeddings, weights, labels).shape
        (4,)
    """
    embeddings, weights, labels = checked(embeddings, weights, labels)
    directions, known = sphere.normalize(embeddings), jnp.clip(labels, 0, len(weights) - 1)

    def errors(cosines: jax.Array, sign: int) -> jax.Array:
        return jax.nn.softplus(sign * (scale * adjusted(cosines, power) + bias) + scale * margin)

    def of_others(part: jax.Array, classes: jax.Array) -> jax.Array:
        cosines = products(directions, sphere.normalize(part), precision)
        return errors(cosines, 1).sum(axis=-1, where=(classes >= 0) & (classes != known[..., None]))

    others = blocks.over_classes(of_others, directions, weights).sum(axis=0)
    own = errors(jnp.sum(directions * sphere.normalize(weights[known]), axis=-1), -1)
    losses = (positive_weight * own + (1 - positive_weight) * others) / scale
    return unless_unknown(losses, labels, len(weights))


def adjusted(cosines: ArrayLike, power: float) -> jax.Array:
    # Rounding can put a cosine just below −1, where a fractional power is NaN.
    return 2 * jnp.maximum((cosines + 1) / 2, 0) ** power - 1
