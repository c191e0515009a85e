"""Processes that decode images, since Pillow holds the GIL for most of that time.

They are sent the encoded bytes, so none holds a copy of a data set. Unlike those of
`multiprocessing`, loky's processes do not run the user's script again.
"""

import functools
import os
import signal
import threading
import time
from collections.abc import Callable
from typing import Any

import loky

_MAX_COUNT = 32
_IDLE_SECONDS = 300
_starting = threading.Lock()


@functools.cache
def count() -> int:
    """The cores that this process was given, by Slurm, a container or LOKY_MAX_CPU_COUNT."""
    return min(loky.cpu_count(), _MAX_COUNT)


def called(function: Callable[..., Any], *arguments: Any) -> Any:
    """Waits for `function(*arguments)`, which several threads may ask for at once."""
    if count() == 1:
        return function(*arguments)
    with _starting:
        pool = _pool(os.getpid())
    try:
        return pool.submit(function, *arguments).result()
    except loky.BrokenProcessPool:
        _pool.cache_clear()  # So that a notebook can try again.
        raise


@functools.cache
def _pool(parent: int) -> loky.ProcessPoolExecutor:
    return loky.ProcessPoolExecutor(
        count(), timeout=_IDLE_SECONDS, initializer=_follow, initargs=(parent,)
    )


def _follow(parent: int) -> None:
    """A signal to the whole job is the parent's to handle. A worker ends when the parent has."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(0)

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
