"""Reads ahead through Grain. Work is a function of its position, so a resume needs no state."""

import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

Item = TypeVar("Item")
_MAX_THREADS = 32


def prefetched(read: Callable[[Any], Item], positions: Sequence[Any]) -> Iterator[Item]:
    """`map(read, positions)`, with one item in hand per thread. Pillow decodes without the GIL."""
    if len(positions) < 2:
        yield from map(read, positions)
        return
    import grain  # Takes a second, and arrays in memory do without.

    threads = min(os.cpu_count() or 1, _MAX_THREADS)
    options = grain.ReadOptions(num_threads=threads, prefetch_buffer_size=threads + 1)
    items = iter(grain.MapDataset.source(positions).map(read).to_iter_dataset(options))
    try:
        yield from items
    finally:
        items.close()
