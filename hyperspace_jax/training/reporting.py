"""Reads the metrics of finished steps, checks that they are finite, and calls the callbacks."""

import math
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import jax
import numpy as np

from hyperspace_jax.distributed import hosts
from hyperspace_jax.errors import DivergenceError
from hyperspace_jax.training.callbacks import Callback
from hyperspace_jax.training.state import TrainState
from hyperspace_jax.training.step import Metrics
from hyperspace_jax.training.validation import Started


class Pending(NamedTuple):
    """A line of the log, whose values the devices may not have reached yet."""

    place: Mapping[str, float]
    is_finite: jax.Array
    validation: Started | None
    state: TrainState | None  # If a callback needs it.


class Dispatch(NamedTuple):
    last_step: int
    steps: int
    metrics: Metrics  # Each has a value per step, and then perhaps padding.
    waited: float  # The seconds spent on its feed.
    record: Pending | None


class Reporter:
    """Keeps the dispatches that are queued.

    Attributes:
        seconds: The time since the first dispatch. It is the writer's, a little late, so that all
            hosts make the same choices by it.
        steps_per_second: By that clock.
        stopped: The state at which a callback ended training. Later steps are dropped.
    """

    def __init__(self, callbacks: Sequence[Callback], batch_size: int) -> None:
        self.seconds = self.steps_per_second = 0.0
        self.callbacks, self._batch_size = callbacks, batch_size
        self._queue: deque[tuple[Dispatch, Callable[[], float], int]] = deque()
        self._ticked: float | None = None
        self._finished = 0
        self.stopped: TrainState | None = None
        self._start_window()

    def add(self, dispatch: Dispatch) -> None:
        for values in dispatch.metrics.values():
            values.copy_to_host_async()
        now = time.monotonic()
        passed, self._ticked = hosts.announced(now - (self._ticked or now)), now
        self._queue.append((dispatch, passed, self._finished))

    def settle(self, *, leave: int) -> None:
        """Waits for all but the newest `leave` dispatches."""
        while len(self._queue) > leave and not self.stopped:
            dispatch, passed, finished_by_then = self._queue.popleft()
            self._read(dispatch)
            self.seconds += passed()
            self.steps_per_second = finished_by_then / max(self.seconds, 1e-9)
            self._finished += dispatch.steps
            for callback in self.callbacks:
                callback.after_steps(dispatch.steps)
            if dispatch.record:
                self._report(dispatch.last_step, dispatch.record)

    def _read(self, dispatch: Dispatch) -> None:
        values = {
            name: np.asarray(each)[: dispatch.steps] for name, each in dispatch.metrics.items()
        }
        is_sound = np.isfinite(values["loss"]) & np.isfinite(values["gradient_norm"])
        if not is_sound.all():
            at = is_sound.argmin()
            name = "gradient_norm" if np.isfinite(values["loss"][at]) else "loss"
            step = dispatch.last_step - dispatch.steps + at + 1
            raise _diverged(f"The {name.replace('_', ' ')} is {values[name][at]} at step {step}")
        for name, each in values.items():
            self._values.setdefault(name, []).extend(each.tolist())
        self._waited += dispatch.waited

    def _report(self, step: int, record: Pending) -> None:
        if not record.is_finite:
            raise _diverged(f"A weight is not finite after step {step}")
        validated = record.validation() if record.validation else {}
        for name in filter(lambda name: math.isnan(validated[name]), validated):
            raise _diverged(f"Validation gives NaN after step {step}, for {name}")
        seconds = max(time.monotonic() - self._start, 1e-9)
        line = {
            "step": step,
            **record.place,
            **{name: math.fsum(each) / len(each) for name, each in self._values.items()},
            "rows_per_second": len(self._values["loss"]) * self._batch_size / seconds,
            "input_wait_share": min(self._waited / seconds, 1.0),
            **validated,
        }
        self._start_window()
        if sum(callback.should_stop(line) for callback in self.callbacks):  # Each is asked.
            self.stopped = record.state
            for callback in self.callbacks:
                callback.on_stop(step)
        for callback in self.callbacks:
            callback.on_record(line, record.state)

    def _start_window(self) -> None:
        self._values: dict[str, list[float]] = {}
        self._start, self._waited = time.monotonic(), 0.0


def _diverged(fault: str) -> DivergenceError:
    return DivergenceError(
        f"{fault}, so training has stopped. Try a lower optimizer.learning_rate, or an "
        "optimizer.clip_norm."
    )
