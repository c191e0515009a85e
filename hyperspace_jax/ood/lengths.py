"""The lengths of embeddings: whether they are a nuisance, and which are too far to accept."""

import jax
import jax.numpy as jnp
import numpy as np

from hyperspace_jax.geometry import euclidean
from hyperspace_jax.ood import passes

_MIN_COLUMNS = 32
_MIN_EXCESS = 3  # Noise of any kind varies a length about as much as it does one column.
_SLACK = 2
_FAR = 10  # Published scores stand up to this multiple of the longest training embedding.


def decided(
    normalize: bool | None, features: np.ndarray, labels: np.ndarray
) -> tuple[bool, np.ndarray | None]:
    """Whether to normalise; and, if we chose to, the least and greatest length to accept."""
    if normalize is not None:
        return normalize, None
    lengths = _lengths(features)
    if not _are_a_nuisance(lengths, features, np.unique(labels, return_inverse=True)[1]):
        return False, None
    return True, np.array([lengths.min() / _SLACK, lengths.max() * _SLACK], np.float32)


def accepted(features: np.ndarray) -> np.ndarray:
    """The least and greatest length that any detector accepts."""
    return np.array([0, _FAR * _lengths(features).max()], np.float32)


def _lengths(features: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", features, features, dtype=np.float64))


def is_beyond(x: jax.Array, accepted: np.ndarray | None) -> jax.Array:
    if accepted is None:
        return jnp.zeros(len(x), bool)
    lengths = euclidean.norm(x)
    return (lengths < accepted[0]) | (lengths > accepted[1])


def _are_a_nuisance(lengths: np.ndarray, features: np.ndarray, labels: np.ndarray) -> bool:
    sizes = np.bincount(labels)
    means, squares = passes.class_means(features, labels, len(sizes)), np.zeros(features.shape[1])
    for span in passes.spans(len(features)):
        squares += np.sum((features[span] - means[labels[span]]) ** 2, axis=0)
    if not squares.any():
        return False
    freedom = len(labels) - len(sizes)
    variances = squares / freedom
    of_lengths = np.sum((lengths - (np.bincount(labels, lengths) / sizes)[labels]) ** 2) / freedom
    columns = variances.sum() ** 2 / np.sum(variances**2)  # Those that count, by their variances.
    return bool(
        columns >= _MIN_COLUMNS
        and of_lengths >= _MIN_EXCESS * variances.sum() / columns
        and of_lengths >= lengths.var(ddof=1) / 2
    )
