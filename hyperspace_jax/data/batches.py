"""Training batches as a pure function of the step, which is what makes resuming exact."""

import functools
import math

import numpy as np

from hyperspace_jax.data.dataset import Split


class ShuffledBatches:
    """Cuts one endless stream of shuffled epochs into full batches.

    A batch may straddle two epochs. So every row is seen once per epoch, every batch has one
    shape, and neither batch norm nor a loss ever meets padding.
    """

    def __init__(self, split: Split, *, batch_size: int, seed: int) -> None:
        self.batch_size = batch_size
        self._split = split
        self._order = functools.lru_cache(maxsize=2)(
            lambda epoch: np.random.RandomState([seed, epoch]).permutation(len(split))
        )

    def __call__(self, step: int) -> dict[str, np.ndarray]:
        batch = self._split.take(self.rows(step))
        return {"inputs": batch.inputs, "labels": batch.labels}

    def rows(self, step: int) -> np.ndarray:
        """The rows of the batch that follows `step` finished steps."""
        size = len(self._split)
        start, stop = step * self.batch_size, (step + 1) * self.batch_size
        return np.concatenate(
            [
                self._order(epoch)[max(start - epoch * size, 0) : stop - epoch * size]
                for epoch in range(start // size, (stop - 1) // size + 1)
            ]
        )

    def steps_in(self, epochs: float) -> int:
        return math.ceil(epochs * len(self._split) / self.batch_size)

    def epochs_in(self, steps: int) -> float:
        return steps * self.batch_size / len(self._split)
