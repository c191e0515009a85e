"""Softmax losses on inner products."""

from __future__ import annotations

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from hyperspace_jax.geometry import sphere
from hyperspace_jax.geometry.euclidean import norm
from hyperspace_jax.geometry.numerics import safe_sqrt
from hyperspace_jax.losses import any_logits, blocks, negatives
from hyperspace_jax.losses.classes import checked, of_label, unless_unknown
from hyperspace_jax.losses.conventions import with_checks
from hyperspace_jax.losses.products import products
from hyperspace_jax.registry.limits import Positive


@with_checks
def cross_entropy(
    embeddings: ArrayLike,
    weights: ArrayLike,
    labels: ArrayLike,
    *,
    bias: ArrayLike | None = None,
    precision: str = "float32",
) -> jax.Array:
    """Softmax cross-entropy on the logits w_j·x + b_j.

    Args:
        embeddings: `[batch, dim]`, of any float type.
        weights: `[classes, dim]`.
        labels: `[batch]` integers in `[0, classes)`.
        bias: `[classes]`, or None for no bias.
        precision: "bfloat16" speeds up the large matrix product on an accelerator.

    Returns:
        `[batch]` losses, in float32 or wider. A label out of range gives NaN.

    Examples:
        >>> loss = cross_entropy(jnp.zeros((1, 2)), jnp.ones((4, 2)), jnp.array([3]))
        >>> round(float(jnp.exp(loss[0])), 4)
        4.0
    """
    embeddings, weights, labels = checked(embeddings, weights, labels)
    # An example with a label out of range may be padding that the caller masks. It has no gradient.
    known = jnp.clip(labels, 0, len(weights) - 1)
    biases = jnp.full(len(weights), 0 if bias is None else bias, embeddings.dtype)
    others = negatives.of(embeddings, weights, known, negatives.Form(class_bias=biases), precision)
    losses = jax.nn.softplus(others.logsumexp(-others.own_along - biases[known]))
    return unless_unknown(losses, labels, len(weights))


@with_checks
def virtual_softmax(
    embeddings: ArrayLike, weights: ArrayLike, labels: ArrayLike, *, precision: str = "float32"
) -> jax.Array:
    """Virtual Softmax (Chen, Deng and Shen, NeurIPS 2018).

        loss = log(Σ_j exp(w_j·x) + exp(|w_y| |x|)) − w_y·x

    The extra negative logit is the most that w_y·x could be, so the loss never falls below
    log 2. Gradients flow through both norms. Predict with the largest w_j·x.

    Args:
        embeddings: `[batch, dim]`, of any float type.
        weights: `[classes, dim]`.
        labels: `[batch]` integers in `[0, classes)`.
        precision: "bfloat16" speeds up the large matrix product on an accelerator.

    Returns:
        `[batch]` losses, in float32 or wider. A label out of range gives NaN.

    Examples:
        >>> loss = virtual_softmax(jnp.array([[50.0, 0.0]]), jnp.eye(2), jnp.array([0]))
        >>> round(float(loss[0]), 4)
        0.6931
    """
    embeddings, weights, labels = checked(embeddings, weights, labels)
    own_weights = of_label(weights, labels)
    true_logit = jnp.sum(embeddings * own_weights, axis=-1)
    virtual_logit = norm(own_weights) * norm(embeddings)
    others = negatives.of(embeddings, weights, labels, negatives.Form(), precision)
    return jnp.logaddexp(others.logsumexp(-true_logit), jax.nn.softplus(virtual_logit - true_logit))


@with_checks
def logit_norm(
    embeddings: ArrayLike,
    weights: ArrayLike,
    labels: ArrayLike,
    *,
    bias: ArrayLike | None = None,
    temperature: Positive = 0.04,
    precision: str = "float32",
) -> jax.Array:
    """LogitNorm (Wei et al., ICML 2022): cross-entropy on l / (T |l|), with l_j = w_j·x + b_j.

    Longer logits gain nothing, so the network does not grow overconfident.

    Args:
        embeddings: `[batch, dim]`, of any float type.
        weights: `[classes, dim]`.
        labels: `[batch]` integers in `[0, classes)`.
        bias: `[classes]`, b.
        temperature: T.
        precision: "bfloat16" speeds up the large matrix product on an accelerator.

    Returns:
        `[batch]` losses, in float32 or wider. A label out of range gives NaN.

    Examples:
        >>> loss = logit_norm(jnp.array([[900.0, 0.0]]), jnp.eye(2), jnp.array([0]), temperature=1)
        >>> round(float(loss[0]), 4)  # log(1 + 1/e)
        0.3133
    """
    embeddings, weights, labels = checked(embeddings, weights, labels)
    tables = weights, jnp.full(len(weights), 0 if bias is None else bias, embeddings.dtype)

    def logits_of(x: jax.Array, part: tuple[jax.Array, jax.Array]) -> jax.Array:
        return products(x, part[0], precision) + part[1]

    def squares(part: tuple[jax.Array, jax.Array], classes: jax.Array) -> jax.Array:
        return jnp.sum(logits_of(embeddings, part) ** 2, axis=-1, where=classes >= 0)

    length = safe_sqrt(blocks.over_classes(squares, embeddings, tables, cost=2).sum(axis=0))
    gain = sphere.inverse_length(length).reshape(-1, 1) / temperature
    return any_logits.cross_entropy(
        lambda x, part: gain * logits_of(x, part), embeddings, tables, labels
    )
