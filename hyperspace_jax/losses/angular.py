"""Softmax losses that change the true class's cosine. They differ only in how."""

from __future__ import annotations

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from hyperspace_jax.geometry import sphere
from hyperspace_jax.geometry.euclidean import norm
from hyperspace_jax.losses import conventions, negatives
from hyperspace_jax.losses.classes import checked, of_label
from hyperspace_jax.losses.conventions import AcuteAngle, CosineMargin, with_checks
from hyperspace_jax.registry.limits import Count, Fraction, NotNegative, Positive

Target = Callable[[jax.Array], jax.Array]  # From the true class's angle θ to ψ, in cos θ's place.


@with_checks
def margin_softmax(
    embeddings: ArrayLike,
    weights: ArrayLike,
    labels: ArrayLike,
    *,
    target: Callable[[jax.Array], jax.Array],
    scale: Positive | jax.Array = 64.0,
    precision: str = "float32",
) -> jax.Array:
    """Cross-entropy on the logits s cos θ_j, with the true one s target(cos θ): any margin.

    It makes no `[batch, classes]` array. The gradient is finite even where the cosine is ±1 and
    `target` has an infinite slope, as with `arccos`.

    Args:
        embeddings: `[batch, dim]`, of any float type and length.
        weights: `[classes, dim]`. Only their directions count.
        labels: `[batch]` integers in `[0, classes)`.
        target: From the `[batch]` cosines of the true classes to what takes their place. It may
            close over learnt values, such as a margin per example.
        scale: s, as one number or `[batch]` of them.
        precision: "bfloat16" speeds up the large matrix product on an accelerator.

    Returns:
        `[batch]` losses, in float32 or wider. A label out of range gives NaN.

    Examples:
        >>> embeddings, weights, labels = jnp.ones((4, 2)), jnp.eye(2), jnp.array([0, 0, 1, 1])
        >>> ours = margin_softmax(embeddings, weights, labels, target=lambda cosine: cosine - 0.35)
        >>> bool(jnp.allclose(ours, cosface(embeddings, weights, labels)))
        True
    """

    def of_angle(theta: jax.Array) -> jax.Array:
        inside = 1 - jnp.finfo(theta.dtype).epsneg
        found = target(jnp.clip(jnp.cos(theta), -inside, inside))
        if jnp.shape(found) != theta.shape:
            raise ValueError(
                f"target must return one value per example, {theta.shape}, but returned shape "
                f"{jnp.shape(found)}. Index a value per class with the labels."
            )
        return found

    return _margin_softmax(
        embeddings, weights, labels, of_angle, precision, scale, unit_weights=True
    )


@with_checks
def normface(
    embeddings: ArrayLike,
    weights: ArrayLike,
    labels: ArrayLike,
    *,
    scale: Positive = 20.0,
    precision: str = "float32",
) -> jax.Array:
    """NormFace (Wang et al., ACM Multimedia 2017): cross-entropy on the logits s cos θ_j.

    Args:
        embeddings: `[batch, dim]`, of any float type and length.
        weights: `[classes, dim]`. Only their directions count.
        labels: `[batch]` integers in `[0, classes)`.
        scale: s. It is fixed here, where the paper learns it.
        precision: "bfloat16" speeds up the large matrix product on an accelerator.

    Returns:
        `[batch]` losses, in float32 or wider. A label out of range gives NaN.

    Examples:
        >>> embeddings, weights, labels = jnp.ones((4, 2)), jnp.eye(2), jnp.array([0, 0, 1, 1])
        >>> normface(embeddings, weights, labels).shape
        (4,)
    """
    return _margin_softmax(
        embeddings, weights, labels, jnp.cos, precision, scale, unit_weights=True
    )


@with_checks
def cosface(
    embeddings: ArrayLike,
    weights: ArrayLike,
    labels: ArrayLike,
    *,
    margin: CosineMargin = 0.35,
    scale: Positive = 64.0,
    precision: str = "float32",
) -> jax.Array:
    """CosFace (Wang et al., CVPR 2018): as `normface`, with the true logit s (cos θ − m).

    Args:
        embeddings: `[batch, dim]`, of any float type.
        weights: `[classes, dim]`. Only their directions count.
        labels: `[batch]` integers in `[0, classes)`.
        margin: m.
        scale: s.
        precision: "bfloat16" speeds up the large matrix product on an accelerator.

    Returns:
        `[batch]` losses, in float32 or wider. A label out of range gives NaN.

    Examples:
        >>> embeddings, weights, labels = jnp.ones((4, 2)), jnp.eye(2), jnp.array([0, 0, 1, 1])
        >>> cosface(embeddings, weights, labels, margin=0.2).shape
        (4,)
    """

    def target(theta: jax.Array) -> jax.Array:
        return jnp.cos(theta) - conventions.at_most(margin, 2)

    return _margin_softmax(embeddings, weights, labels, target, precision, scale, unit_weights=True)


@with_checks
def arcface(
    embeddings: ArrayLike,
    weights: ArrayLike,
    labels: ArrayLike,
    *,
    margin: AcuteAngle = 0.5,
    scale: Positive = 64.0,
    precision: str = "float32",
) -> jax.Array:
    """ArcFace (Deng et al., CVPR 2019): as `normface`, with the true logit s cos(θ + m).

    m is in radians. Past θ = π − m, where that would rise again, it is s (cos θ − m sin m).

    Args:
        embeddings: `[batch, dim]`, of any float type.
        weights: `[classes, dim]`. Only their directions count.
        labels: `[batch]` integers in `[0, classes)`.
        margin: m, in radians.
        scale: s.
        precision: "bfloat16" speeds up the large matrix product on an accelerator.

    Returns:
        `[batch]` losses, in float32 or wider. A label out of range gives NaN.

    Examples:
        >>> embeddings, weights, labels = jnp.ones((4, 2)), jnp.eye(2), jnp.array([0, 0, 1, 1])
        >>> arcface(embeddings, weights, labels, margin=0.3).shape
        (4,)
    """
    target = widened(margin)
    return _margin_softmax(embeddings, weights, labels, target, precision, scale, unit_weights=True)


@with_checks
def large_margin_softmax(
    embeddings: ArrayLike,
    weights: ArrayLike,
    labels: ArrayLike,
    *,
    margin: Count = 4,
    blend: Fraction | jax.Array = 1.0,
    precision: str = "float32",
) -> jax.Array:
    """L-Softmax (Liu et al., ICML 2016): logits w_j·x, with the true one |w_y| |x| ψ.

        ψ = (−1)^k cos(mθ) − 2k,   k = ⌊mθ/π⌋

    Args:
        embeddings: `[batch, dim]`, of any float type.
        weights: `[classes, dim]`.
        labels: `[batch]` integers in `[0, classes)`.
        margin: m.
        blend: The weight of ψ, with cos θ as the rest. Training raises it from near 0.
        precision: "bfloat16" speeds up the large matrix product on an accelerator.

    Returns:
        `[batch]` losses, in float32 or wider. A label out of range gives NaN.

    Examples:
        >>> embeddings, weights, labels = jnp.ones((4, 2)), jnp.eye(2), jnp.array([0, 0, 1, 1])
        >>> large_margin_softmax(embeddings, weights, labels, margin=2).shape
        (4,)
    """
    return _margin_softmax(embeddings, weights, labels, _multiplied(margin, blend), precision)


@with_checks
def sphereface(
    embeddings: ArrayLike,
    weights: ArrayLike,
    labels: ArrayLike,
    *,
    margin: Count = 4,
    blend: Fraction | jax.Array = 1.0,
    precision: str = "float32",
) -> jax.Array:
    """SphereFace (Liu et al., CVPR 2017): `large_margin_softmax` with weights of length 1.

    Args:
        embeddings: `[batch, dim]`, of any float type.
        weights: `[classes, dim]`. Only their directions count.
        labels: `[batch]` integers in `[0, classes)`.
        margin: m, a whole number.
        blend: The weight of ψ, with cos θ as the rest.
        precision: "bfloat16" speeds up the large matrix product on an accelerator.

    Returns:
        `[batch]` losses, in float32 or wider. A label out of range gives NaN.

    Examples:
        >>> embeddings, weights, labels = jnp.ones((4, 2)), jnp.eye(2), jnp.array([0, 0, 1, 1])
        >>> sphereface(embeddings, weights, labels, margin=2).shape
        (4,)
    """
    target = _multiplied(margin, blend)
    return _margin_softmax(embeddings, weights, labels, target, precision, unit_weights=True)


@with_checks
def noisy_softmax(
    embeddings: ArrayLike,
    weights: ArrayLike,
    labels: ArrayLike,
    *,
    key: jax.Array,
    noise: NotNegative = 0.1**0.5,
    precision: str = "float32",
) -> jax.Array:
    """Noisy Softmax (Chen, Deng and Du, CVPR 2017): logits w_j·x, with the true one lowered.

        true logit = w_y·x − α |w_y| |x| (1 − cos θ) |ξ|

    `noise` is α, and `key` draws a standard normal ξ for each example.

    Args:
        embeddings: `[batch, dim]`, of any float type.
        weights: `[classes, dim]`.
        labels: `[batch]` integers in `[0, classes)`.
        key: A JAX random key.
        noise: α.
        precision: "bfloat16" speeds up the large matrix product on an accelerator.

    Returns:
        `[batch]` losses, in float32 or wider. A label out of range gives NaN.

    Examples:
        >>> embeddings, weights, labels = jnp.ones((4, 2)), jnp.eye(2), jnp.array([0, 0, 1, 1])
        >>> noisy_softmax(embeddings, weights, labels, key=jax.random.key(0)).shape
        (4,)
    """
    embeddings, weights, labels = checked(embeddings, weights, labels)
    drop = noise * jnp.abs(jax.random.normal(key, labels.shape, embeddings.dtype))
    return _margin_softmax(
        embeddings, weights, labels, lambda theta: (1 + drop) * jnp.cos(theta) - drop, precision
    )


def widened(margin: ArrayLike) -> Target:
    """ArcFace's ψ."""
    angle = conventions.at_most(margin, jnp.pi)

    def target(theta: jax.Array) -> jax.Array:
        fallback = jnp.cos(theta) - angle * jnp.sin(angle)
        return jnp.where(theta <= jnp.pi - angle, jnp.cos(theta + angle), fallback)

    return target


def _multiplied(margin: int, blend: ArrayLike) -> Target:
    def target(theta: jax.Array) -> jax.Array:
        k = jnp.floor(margin * theta / jnp.pi)
        psi = (1 - 2 * (k % 2)) * jnp.cos(margin * theta) - 2 * k
        return blend * psi + (1 - blend) * jnp.cos(theta)

    return target


def _margin_softmax(
    embeddings: ArrayLike,
    weights: ArrayLike,
    labels: ArrayLike,
    target: Target,
    precision: str,
    scale: ArrayLike | None = None,
    *,
    unit_weights: bool = False,
) -> jax.Array:
    """Softmax with ψ for the true class. Only that needs an angle, so the rest is one product.

    A `scale` takes the place of the embeddings' lengths.
    """
    embeddings, weights, labels = checked(embeddings, weights, labels)
    length = norm(embeddings)
    form = negatives.Form(
        row_gain=1.0 if scale is None else scale * sphere.inverse_length(length),
        unit_weights=unit_weights,
    )
    others = negatives.of(embeddings, weights, labels, form, precision)
    own_weights = of_label(weights, labels)
    lengths = length * (1 if unit_weights else norm(own_weights))
    exact = jax.lax.stop_gradient(sphere.angle(embeddings, own_weights))
    theta = _arccos(others.own_along * sphere.inverse_length(lengths), exact)
    true_logit = (lengths if scale is None else scale) * target(theta)
    return jax.nn.softplus(others.logsumexp(-true_logit))


@jax.custom_jvp
def _arccos(cosine: jax.Array, exact: jax.Array) -> jax.Array:
    """The angle, whose value comes from differences, since a cosine near ±1 has lost it."""
    return exact


@_arccos.defjvp
def _arccos_tangent(primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    theta = _arccos(*primals)
    is_lost = jnp.sin(theta) < 100 * jnp.finfo(theta.dtype).eps  # Its direction is rounding error.
    return theta, jnp.where(is_lost, 0, -1 / jnp.where(is_lost, 1, jnp.sin(theta))) * tangents[0]
