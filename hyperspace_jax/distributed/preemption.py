"""Notices SIGTERM, so that the loop can save before the machine is taken away."""

import collections
import contextlib
import functools
import signal
import threading
from collections.abc import Callable, Iterator

import jax
from jax.experimental import multihost_utils

from hyperspace_jax.distributed import hosts

_LAG = 2  # The hosts' answer is read this many questions late, so that no device waits for it.
_noticed = threading.Event()


class Preempted(SystemExit):
    """Ends the program, as the signal would have, once the step is saved."""

    def __init__(self, step: int) -> None:
        super().__init__(128 + signal.SIGTERM)
        self.step = step


def listen() -> bool:
    """Notes SIGTERM from now on, unless the program has a handler. Returns whether this began it.

    On several hosts it replaces JAX's handler, which names one step to stop at, and only once.
    """
    is_free = signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    if begins := is_free and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, lambda *_: _noticed.set())
    return begins


@contextlib.contextmanager
def watched() -> Iterator[Callable[[], bool]]:
    """Yields a test of whether to stop. All hosts must ask it alike, and get one answer."""
    if hosts.count() > 1:
        was_early, asked = _came_before_listening(), collections.deque[Callable[[], float]]()

        def on_any_host() -> bool:
            asked.append(hosts.largest(was_early or _noticed.is_set()))
            return len(asked) > _LAG and asked.popleft()() > 0

        yield on_any_host
        return
    began = listen()
    try:
        yield _noticed.is_set
    finally:
        is_late = _noticed.is_set()
        _noticed.clear()
        if began:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if is_late and began:  # It came after the last step, which is saved.
        signal.raise_signal(signal.SIGTERM)


@functools.cache
def _came_before_listening() -> bool:
    """Whether the signal came early, in which case JAX stops one step after it was last asked."""
    is_on = jax.config.values["jax_enable_preemption_service"]
    return is_on and any(map(multihost_utils.reached_preemption_sync_point, (0, 1)))
