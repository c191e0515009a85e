"""Training batches as a pure function of the step, which is what makes resuming exact."""

import functools
import math
from typing import Any

import numpy as np

from hyperspace_jax.data import crops
from hyperspace_jax.data.dataset import Split
from hyperspace_jax.data.images import Images, as_array, is_streamed
from hyperspace_jax.data.pairs import Pairs

Own = np.ndarray | slice  # The part of a batch that one host reads.


class Shuffle:
    """Cuts one endless stream of shuffled epochs into full batches of positions.

    A batch may straddle two epochs. So every example is seen once per epoch, every batch has one
    shape, and neither batch norm nor a loss ever meets padding.
    """

    def __init__(self, size: int, *, batch_size: int, seed: tuple[int, ...]) -> None:
        self.batch_size = batch_size
        self._size = size
        self._order = functools.lru_cache(maxsize=2)(
            lambda epoch: np.random.RandomState([*seed, epoch]).permutation(size)
        )

    def rows(self, step: int, steps: int = 1) -> np.ndarray:
        """The positions in the batches that follow `step` finished steps."""
        size = self._size
        start, stop = step * self.batch_size, (step + steps) * self.batch_size
        return np.concatenate(
            [
                self._order(epoch)[max(start - epoch * size, 0) : stop - epoch * size]
                for epoch in range(start // size, (stop - 1) // size + 1)
            ]
        )

    def steps_in(self, epochs: float) -> int:
        return math.ceil(epochs * self._size / self.batch_size)

    def epochs_in(self, steps: int) -> float:
        return steps * self.batch_size / self._size


class Batches(Shuffle):
    """Each array of a batch is gathered from a table, on the host or on the devices."""

    tables: dict[str, Any]
    views = 1
    streams = False  # Whether only the host can make a batch, from files.

    def positions(self, step: int, steps: int) -> dict[str, np.ndarray]:
        """For each table, `[steps, batch, ...]` positions in it."""
        raise NotImplementedError

    def __call__(self, step: int, own: Own = slice(None)) -> dict[str, np.ndarray]:
        """The batch that follows `step` finished steps, on the host."""
        return {name: self.tables[name][at[0, own]] for name, at in self.positions(step, 1).items()}


class ShuffledBatches(Batches):
    """Batches of labelled examples. The `views` of an example lie side by side, on one device.

    Stored images are cropped here, given a `crop_area`, while they still have all their pixels.
    """

    def __init__(
        self,
        split: Split,
        *,
        batch_size: int,
        seed: int,
        views: int = 1,
        crop_area: float | None = None,
    ) -> None:
        super().__init__(len(split), batch_size=batch_size, seed=(seed,))
        self.tables = {"inputs": split.inputs, "labels": split.labels}
        self.views, self._seed, self._crop_area = views, seed, crop_area
        self.streams = is_streamed(split.inputs) or crop_area is not None

    def positions(self, step: int, steps: int) -> dict[str, np.ndarray]:
        return dict.fromkeys(
            self.tables, self.rows(step, steps).repeat(self.views).reshape(steps, -1)
        )

    def __call__(self, step: int, own: Own = slice(None)) -> dict[str, np.ndarray]:
        indices, views = self.rows(step)[own], self.views
        inputs = self.tables["inputs"][indices]
        if isinstance(inputs, Images) and self._crop_area:
            random = np.random.RandomState([self._seed, step, 1])
            draws = random.uniform(size=(self.batch_size, views, *crops.DRAWS))[own]
            inputs = inputs.read_crops(draws, self._crop_area)
        else:
            inputs = as_array(inputs) if views == 1 else as_array(inputs).repeat(views, axis=0)
        return {"inputs": inputs, "labels": self.tables["labels"][indices].repeat(views)}


class PairBatches(Batches):
    """Batches of pairs. Each pair brings along some examples from a stream of them all."""

    def __init__(
        self,
        inputs: np.ndarray,
        pairs: Pairs,
        *,
        batch_size: int,
        examples_per_pair: int,
        seed: int,
    ) -> None:
        super().__init__(len(pairs), batch_size=batch_size, seed=(seed,))
        self.tables, self._ends = {"inputs": inputs, "linked": pairs.linked}, pairs.rows
        self._others = Shuffle(
            len(inputs), batch_size=batch_size * examples_per_pair, seed=(seed, 1)
        )

    def positions(self, step: int, steps: int) -> dict[str, np.ndarray]:
        """`inputs` is `[pairs, 2 + examples_per_pair, ...]`, so one axis is sharded for all."""
        pairs = self.rows(step, steps).reshape(steps, -1)
        others = self._others.rows(step, steps).reshape(steps, self.batch_size, -1)
        return {"inputs": np.concatenate([self._ends[pairs], others], axis=2), "linked": pairs}
