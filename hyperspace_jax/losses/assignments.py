"""Terms on soft assignments q of examples to clusters, given as log q. Internal."""

import jax
import jax.numpy as jnp

from hyperspace_jax.geometry.numerics import inner_products


def squared_distances(embeddings: jax.Array, centers: jax.Array) -> jax.Array:
    return jnp.sum((embeddings[:, None] - centers) ** 2, axis=-1)


def student_t(embeddings: jax.Array, centers: jax.Array) -> jax.Array:
    """log q, with q ∝ 1 / (1 + squared distance)."""
    return jax.nn.log_softmax(-jnp.log1p(squared_distances(embeddings, centers)))


def agreement(first: jax.Array, second: jax.Array, mixing: jax.Array | None = None) -> jax.Array:
    """`[pairs]`: q_a·q_b, the chance of one cluster; or q_aᵀ B q_b."""
    other = jnp.exp(second) if mixing is None else inner_products(jnp.exp(second), mixing)
    return jnp.sum(jnp.exp(first) * other, axis=-1)


def binary_cross_entropy(chance: jax.Array, linked: jax.Array) -> jax.Array:
    right = jnp.where(linked, chance, 1 - chance)
    return -jnp.log(jnp.maximum(right, 0) + 1e-7)


def self_training(log_q: jax.Array) -> jax.Array:
    """KL(p ‖ q) per example, to the fixed target p ∝ q² / cluster mass (Xie et al., ICML 2016).

    The masses are the batch's.
    """
    sharpened = 2 * log_q - jax.nn.logsumexp(log_q, axis=0)
    log_p = jax.lax.stop_gradient(jax.nn.log_softmax(sharpened))
    return jnp.sum(jnp.exp(log_p) * (log_p - log_q), axis=-1)


def log_volume(log_q: jax.Array) -> jax.Array:
    """log det(QᵀQ), kept finite where a cluster is empty."""
    columns = jnp.exp(log_q).T
    gram = inner_products(columns, columns)
    return jnp.linalg.slogdet(gram + 1e-5 * len(log_q) * jnp.eye(len(gram)))[1]
