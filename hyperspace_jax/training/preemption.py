"""Notices SIGTERM, so that the loop can save before the machine is taken away."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator

from jax.experimental import multihost_utils

from hyperspace_jax.distributed import hosts


class Preempted(SystemExit):
    """Ends the program, as the signal would have, once the step is saved."""

    def __init__(self, step: int) -> None:
        super().__init__(128 + signal.SIGTERM)
        self.step = step


@contextlib.contextmanager
def watched() -> Iterator[Callable[[int], bool]]:
    """Yields a test of whether to stop, which takes 1, 2, 3 and so on. All hosts get one answer."""
    if hosts.count() > 1:  # JAX has taken over the signal, and tells all hosts of it.
        yield multihost_utils.reached_preemption_sync_point
        return
    is_ours = signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    if not is_ours or threading.current_thread() is not threading.main_thread():
        yield lambda count: False
        return
    noticed: list[object] = []
    signal.signal(signal.SIGTERM, lambda *_: noticed.append(True))
    try:
        yield lambda count: bool(noticed)
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if noticed:  # It came after the last step, which is saved.
        signal.raise_signal(signal.SIGTERM)
