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


def take_from_jax() -> None:
    """Lets SIGTERM end a distributed job again. JAX's handler only notes it, for a loop to ask."""
    if (own := signal.getsignal(signal.SIGTERM)) is not None and _is_main_thread():
        signal.signal(signal.SIGTERM, own)


@functools.cache
def heed_what_jax_noted() -> None:
    """If any host had the signal early, JAX stops them all one step after it was last asked."""
    is_on = jax.config.values["jax_enable_preemption_service"]
    if is_on and any(map(multihost_utils.reached_preemption_sync_point, (0, 1))):
        signal.raise_signal(signal.SIGTERM)


@contextlib.contextmanager
def watched() -> Iterator[Callable[[], bool]]:
    """Yields a test of whether to stop. All hosts must ask it alike, and get one answer.

    Outside it, there is nothing to save, so the signal ends the program at once. A handler of the
    program's own is left in place.
    """
    asked = collections.deque[Callable[[], float]]()

    def on_any_host() -> bool:
        asked.append(hosts.largest(_noticed.is_set()))
        return len(asked) > _LAG and asked.popleft()() > 0

    if listens := signal.getsignal(signal.SIGTERM) is signal.SIG_DFL and _is_main_thread():
        signal.signal(signal.SIGTERM, lambda *_: _noticed.set())
    try:
        yield on_any_host if hosts.count() > 1 else _noticed.is_set
    except Preempted:
        listens &= hosts.count() == 1  # The hosts leave in order, whatever signals follow.
        raise
    finally:
        if listens:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        is_late = _noticed.is_set()
        _noticed.clear()
    if is_late:  # It came after the last step, which is saved.
        signal.raise_signal(signal.SIGTERM)


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
