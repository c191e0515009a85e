"""Training batches as a pure function of the step, which is what makes resuming exact."""

import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from hyperspace_jax.data import crops
from hyperspace_jax.data.dataset import Split
from hyperspace_jax.data.images import Images, as_array, is_streamed
from hyperspace_jax.data.pairs import Pairs

EXTRA = "extra_"  # Leads the name of an extra array in a batch.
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
        extras: Mapping[str, np.ndarray] | None = None,
    ) -> None:
        super().__init__(len(split), batch_size=batch_size, seed=(seed,))
        self.tables = {"inputs": split.inputs, "labels": split.labels}
        self.tables |= {EXTRA + name: values for name, values in (extras or {}).items()}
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
        others = (name for name in self.tables if name != "inputs")
        return {"inputs": inputs} | {n: self.tables[n][indices].repeat(views, 0) for n in others}


class BalancedBatches(ShuffledBatches):
    """Batches of `per_class` examples from each of several classes, which pair losses need.

    In each round every class has a turn, in a new order, apart from a few that fill no batch. At
    its turn a class gives its next examples, in an order that is new each epoch. With too few
    classes for a batch, each has several turns in it.
    """

    def __init__(self, split: Split, *, per_class: int, **shared: Any) -> None:
        super().__init__(split, **shared)
        self._per_class = per_class
        _, codes, self._sizes = np.unique(split.labels, return_inverse=True, return_counts=True)
        self._starts, count = np.cumsum(self._sizes) - self._sizes, len(self._sizes)

        def by_class(epoch: int) -> np.ndarray:
            order = self._order(epoch)
            return order[np.argsort(codes[order], kind="stable")]

        self._by_class = functools.lru_cache(maxsize=2)(by_class)
        self._turns = functools.lru_cache(maxsize=2)(
            lambda round_: np.random.RandomState([self._seed, round_, 2]).permutation(count)
        )

    def rows(self, step: int, steps: int = 1) -> np.ndarray:
        return np.concatenate([self._batch(at) for at in range(step, step + steps)])

    def _batch(self, step: int) -> np.ndarray:
        count, each = len(self._sizes), self._per_class
        groups = self.batch_size // each
        round_, place = divmod(step, max(count // groups, 1))
        repeat, turn = np.divmod(place * groups + np.arange(groups), count)
        classes, most_turns = self._turns(round_)[turn, None], -(-groups // count)
        epoch, earlier = divmod(round_, -(-self._size // (count * each * most_turns)))
        within = each * (earlier * most_turns + repeat[:, None]) + np.arange(each)
        rows = self._by_class(epoch)[self._starts[classes] + within % self._sizes[classes]]
        return rows.ravel()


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
