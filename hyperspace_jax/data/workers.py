"""Processes that decode images, since Pillow holds the GIL for most of that time.

They are sent the encoded bytes, so none holds a copy of a data set. Unlike those of
`multiprocessing`, loky's processes do not run the user's script again.
"""

import functools
import os
import pickle
import signal
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import loky
import numpy as np

_MAX_COUNT = 32
_IDLE_SECONDS = 300
_starting = threading.Lock()


@functools.cache
def count() -> int:
    """The cores that this process was given, by Slurm, a container or LOKY_MAX_CPU_COUNT."""
    return min(loky.cpu_count(), _MAX_COUNT)


def called(function: Callable[..., np.ndarray], *arguments: Any) -> np.ndarray:
    """Waits for `function(*arguments)`, which several threads may ask for at once."""
    if count() == 1:
        return function(*arguments)
    with _starting:
        pool = _pool(os.getpid())
    # All workers share one pipe, which would carry no more than a few thousand images a second.
    with tempfile.NamedTemporaryFile() as file:
        pickle.dump((function, arguments), file)
        file.flush()
        try:
            pool.submit(_answer, file.name).result()
        except loky.BrokenProcessPool:
            _pool.cache_clear()  # So that a notebook can try again.
            raise
        return np.load(file.name)


def _answer(path: str) -> None:
    """Replaces the call in the parent's private file with its result."""
    with Path(path).open("rb+") as file:
        function, arguments = pickle.load(file)
        file.seek(0)
        np.save(file, function(*arguments))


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
