"""Softmax losses on cosines."""

import jax
from jax.typing import ArrayLike

from hyperspace_jax.geometry import sphere
from hyperspace_jax.losses.classes import checked
from hyperspace_jax.losses.softmax import cross_entropy


def normface(
    embeddings: ArrayLike, weights: ArrayLike, labels: ArrayLike, *, scale: float = 20.0
) -> jax.Array:
    """NormFace (Wang et al., ACM Multimedia 2017): cross-entropy on the logits s cos θ_j.

    Args:
        embeddings: `[batch, dim]`, of any float type and length.
        weights: `[classes, dim]`. Only their directions count.
        labels: `[batch]` integers in `[0, classes)`.
        scale: s. It is fixed here, where the paper learns it.

    Returns:
        `[batch]` losses, in float32 or wider. A label out of range gives NaN.
    """
    embeddings, weights, labels = checked(embeddings, weights, labels)
    return cross_entropy(scale * sphere.normalize(embeddings), sphere.normalize(weights), labels)
