"""Pairs drawn at random and linked by labels, as in the paper's experiments."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from hyperspace_jax.errors import require
from hyperspace_jax.labels import as_labels

Draw = Callable[[int], np.ndarray]  # From a number to that many pairs of examples.


def sample_pairs(
    labels: ArrayLike,
    count: int,
    *,
    extra_unlinked: int = 0,
    flip_fraction: float = 0.0,
    seed: int = 0,
) -> np.ndarray:
    """Draws distinct pairs of distinct examples, and links those whose labels agree.

    Args:
        labels: `[examples]`, whole numbers or text.
        count: How many pairs to draw uniformly: the paper's balanced setting.
        extra_unlinked: How many unlinked pairs to add, all with one end in one class that the
            seed picks: its imbalanced setting. The first `count` pairs stay as they were.
        flip_fraction: The fraction of the first `count` pairs that get the wrong verdict.
        seed: The same seed gives the same pairs.

    Returns:
        `[count + extra_unlinked, 3]` integers: first example, second example, and 1 if linked.

    Examples:
        >>> sorted(sample_pairs(["a", "a", "b"], 3).tolist())
        [[0, 1, 1], [0, 2, 0], [1, 2, 0]]
    """
    _, classes = np.unique(as_labels(labels, "labels"), return_inverse=True)
    size, random = len(classes), np.random.RandomState(seed)
    possible = size * (size - 1) // 2
    require(0 < count <= possible, "count", count, f"from 1 to {possible}, for {size} examples")
    require(0 <= flip_fraction <= 1, "flip_fraction", flip_fraction, "from 0 to 1")
    pairs = _grown(np.empty((0, 2), int), count, lambda n: random.randint(size, size=(n, 2)), size)
    flipped = random.permutation(count)[: round(flip_fraction * count)]

    if extra_unlinked:
        is_inside = classes == random.randint(classes.max() + 1)
        sides = np.flatnonzero(is_inside), np.flatnonzero(~is_inside)
        left = len(sides[0]) * len(sides[1]) - int((is_inside[pairs].sum(axis=1) == 1).sum())
        wanted = f"from 0 to {left}, the pairs left that have one end in the chosen class"
        require(0 < extra_unlinked <= left, "extra_unlinked", extra_unlinked, wanted)
        pairs = _grown(
            pairs,
            count + extra_unlinked,
            lambda n: np.column_stack([random.choice(side, n) for side in sides]),
            size,
        )
    linked = classes[pairs[:, 0]] == classes[pairs[:, 1]]
    linked[flipped] ^= True
    return np.column_stack([pairs, linked]).astype(np.int64)


def _grown(pairs: np.ndarray, count: int, draw: Draw, size: int) -> np.ndarray:
    """Adds new pairs, in the order drawn, until there are `count`."""
    while len(pairs) < count:
        drawn = np.sort(draw(2 * count), axis=1)
        pairs = np.concatenate([pairs, drawn[drawn[:, 0] != drawn[:, 1]]])
        _, firsts = np.unique(pairs[:, 0].astype(np.int64) * size + pairs[:, 1], return_index=True)
        pairs = pairs[np.sort(firsts)[:count]]
    return pairs
