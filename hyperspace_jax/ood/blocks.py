"""Working through any number of rows with bounded memory and few compiled shapes. Internal."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from scipy import sparse

from hyperspace_jax.geometry import sphere
from hyperspace_jax.geometry.numerics import padded

_BLOCK_ROWS = 4096


def bucket(count: int, least: int = 16) -> int:
    """The power of two to which `count` rows are padded."""
    return max(least, 1 << int(count - 1).bit_length())


def aligned_rows(count: int, dim: int) -> np.ndarray:
    """Empty float32 rows at an address that a CPU device can take over, with no second copy."""
    memory = np.empty(count * dim + 16, np.float32)
    start = -memory.ctypes.data % 64 // 4
    return memory[start : start + count * dim].reshape(count, dim)


def spans(count: int, size: int = _BLOCK_ROWS) -> Iterator[slice]:
    """Cuts `range(count)` into blocks. With no rows there is one, empty, block."""
    return (slice(start, min(start + size, count)) for start in range(0, max(count, 1), size))


def rowwise(kernel: Callable[[Any, jax.Array], jax.Array]) -> Callable[[Any, Any], np.ndarray]:
    """Makes a host driver of `kernel(parameters, rows)`, which must treat all rows alike."""
    compiled = jax.jit(kernel)

    @functools.wraps(kernel)
    def driver(parameters: Any, rows: np.ndarray) -> np.ndarray:
        size, result = min(bucket(len(rows)), _BLOCK_ROWS), np.empty(0)
        for span in spans(len(rows)):
            block = np.asarray(compiled(parameters, padded(rows[span], size)))
            if not span.start:
                result = np.empty((len(rows), *block.shape[1:]), block.dtype)
            result[span] = block[: span.stop - span.start]
        return result

    return driver


@rowwise
def unit_rows(_: None, x: jax.Array) -> jax.Array:
    return sphere.normalize(x)


def class_sums(values: np.ndarray, labels: np.ndarray, classes: int) -> np.ndarray:
    """`[classes, dim]` sums in float64. Rows with the label −1 are left out."""
    sums = np.zeros((classes + 1, values.shape[1]))
    for span in spans(len(values)):
        count = len(labels[span])
        where = (labels[span] % (classes + 1), np.arange(count))
        sums += sparse.csr_array((np.ones(count), where), (classes + 1, count)) @ values[span]
    return sums[:classes]


def class_means(values: np.ndarray, labels: np.ndarray, classes: int) -> np.ndarray:
    """As `class_sums`, divided by the classes' sizes. A class with no rows gets zeros."""
    sizes = np.bincount(labels[labels >= 0], minlength=classes)
    return class_sums(values, labels, classes) / np.maximum(sizes, 1)[:, None]
