"""What the losses with one weight vector per class share. Internal."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from hyperspace_jax.geometry.numerics import as_floats

_MAX_WIDENED = 2**26  # More weights keep their type, and are widened where they are used.


def checked(
    embeddings: ArrayLike, weights: ArrayLike, labels: ArrayLike
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Casts the arguments, and refuses shapes that would broadcast into a wrong answer."""
    given = jnp.asarray(weights)
    embeddings, weights = as_floats(embeddings, given)
    if given.size > _MAX_WIDENED and jnp.issubdtype(given.dtype, jnp.floating):
        weights = given
    labels = checked_labels(embeddings, labels)
    if weights.ndim != 2 or weights.shape[1] != embeddings.shape[-1]:
        raise ValueError(
            f"weights must be [classes, {embeddings.shape[-1]}] to match embeddings of shape "
            f"{embeddings.shape}, but have shape {weights.shape}."
        )
    return embeddings, weights, labels


def checked_labels(embeddings: jax.Array, labels: ArrayLike) -> jax.Array:
    given, labels = labels, jnp.asarray(labels)
    is_on_host = isinstance(given, np.ndarray) and given.dtype.kind in "iu"
    if is_on_host and np.any(given != np.asarray(given).astype(labels.dtype)):
        raise ValueError(
            "labels must fit in 32 bits, or JAX would merge classes. Number them from 0, with "
            "numpy.unique(labels, return_inverse=True)[1]."
        )
    if labels.shape != embeddings.shape[:-1] or not jnp.issubdtype(labels.dtype, jnp.integer):
        raise ValueError(
            f"labels must be integers of shape {embeddings.shape[:-1]}, one per embedding, but "
            f"are {labels.dtype} of shape {labels.shape}."
        )
    return labels.astype(jnp.int32) if labels.itemsize < 4 else labels  # To hold any class's index.


def of_label(per_class: jax.Array, labels: jax.Array) -> jax.Array:
    """Each label's entry of `per_class`; NaN where plain indexing would pick another class."""
    return per_class.at[labels].get(mode="fill", wrap_negative_indices=False)


def checked_centers(
    embeddings: ArrayLike, weights: ArrayLike, labels: ArrayLike
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """As `checked`, for several weight vectors per class."""
    shape, dim = jnp.shape(weights), jnp.shape(embeddings)[-1]
    if len(shape) != 3 or shape[2] != dim:
        raise ValueError(
            f"weights must be [classes, centres, {dim}] to match the embeddings, but have shape "
            f"{shape}."
        )
    embeddings, flat, labels = checked(embeddings, jnp.reshape(weights, (-1, dim)), labels)
    return embeddings, flat.reshape(shape), labels


def unless_unknown(losses: jax.Array, labels: jax.Array, classes: int) -> jax.Array:
    """NaN for a label out of range, which may be padding that the caller masks."""
    return jnp.where((labels >= 0) & (labels < classes), losses, jnp.nan)
