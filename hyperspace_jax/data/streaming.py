"""Reads ahead through Grain. Work is a function of its position, so a resume needs no state."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from hyperspace_jax.data import workers

Item = TypeVar("Item")


def prefetched(read: Callable[[Any], Item], positions: Sequence[Any]) -> Iterator[Item]:
    """`map(read, positions)`, with one item in hand per thread."""
    if len(positions) < 2:
        yield from map(read, positions)
        return
    import grain  # Takes a second, and arrays in memory do without.

    threads = workers.count() + 2  # So that a worker finds its next bytes already read.
    options = grain.ReadOptions(num_threads=threads, prefetch_buffer_size=threads + 1)
    items = iter(grain.MapDataset.source(positions).map(read).to_iter_dataset(options))
    try:
        yield from items
    finally:
        items.close()
