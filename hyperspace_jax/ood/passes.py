"""Passes over the training examples that fitting a detector needs, in bounded memory. Internal."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from scipy import sparse

from hyperspace_jax.distributed import blocks
from hyperspace_jax.geometry import sphere

_HOST_BLOCK = 4096


def aligned_rows(count: int, dim: int) -> np.ndarray:
    """Empty float32 rows at an address that a CPU device can take over, with no second copy."""
    memory = np.empty(count * dim + 16, np.float32)
    start = -memory.ctypes.data % 64 // 4
    return memory[start : start + count * dim].reshape(count, dim)


def spans(count: int) -> Iterator[slice]:
    """Slices of rows that are small enough for work on the host, in float64."""
    return blocks.spans(count, _HOST_BLOCK)


def unit_rows(x: np.ndarray) -> np.ndarray:
    return blocks.map_rows(_unit, None, x, size=blocks.size_for(len(x), 16 * x.shape[1]))


def _unit(_: Any, x: jax.Array) -> jax.Array:
    return sphere.normalize(x)


def class_sums(values: np.ndarray, labels: np.ndarray, classes: int) -> np.ndarray:
    """`[classes, dim]` sums in float64. Examples with the label −1 are left out."""
    sums = np.zeros((classes + 1, values.shape[1]))
    for span in spans(len(values)):
        count = len(labels[span])
        where = (labels[span] % (classes + 1), np.arange(count))
        sums += sparse.csr_array((np.ones(count), where), (classes + 1, count)) @ values[span]
    return sums[:classes]


def class_means(values: np.ndarray, labels: np.ndarray, classes: int) -> np.ndarray:
    """As `class_sums`, divided by the classes' sizes. A class with no examples gets zeros."""
    sizes = np.bincount(labels[labels >= 0], minlength=classes)
    return class_sums(values, labels, classes) / np.maximum(sizes, 1)[:, None]


def second_moment(features: np.ndarray, centres: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """About each example's own centre, in float64."""
    moment = np.zeros((features.shape[1],) * 2)
    for span in spans(len(features)):
        offsets = features[span] - centres[groups[span]]
        moment += offsets.T @ offsets
    return moment / len(features)
