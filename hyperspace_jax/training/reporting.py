"""Follows the loop from behind: it reads finished steps, checks them, logs them and saves them."""

import dataclasses
import math
import sys
import time
from collections import deque
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple, Self

import jax
import numpy as np
from tqdm import tqdm

from hyperspace_jax.distributed import hosts
from hyperspace_jax.errors import DivergenceError
from hyperspace_jax.training.step import Metrics, TrainState
from hyperspace_jax.training.validation import Started


@dataclasses.dataclass(frozen=True, kw_only=True)
class Reporting:
    """Where and how often a stage reports. None of it affects the weights."""

    log: Callable[[Mapping[str, float]], bool]  # Answers whether the step is the best so far.
    log_every_steps: int
    save: Callable[[int, TrainState], None] | None
    save_every_steps: int | None
    save_every_seconds: float
    progress: bool
    keeps_best: bool = False
    before_step: Callable[[int, TrainState], None] = lambda step, state: None  # Of a dispatch.
    pauses: Collection[int] = ()  # Steps with which a dispatch must end.
    is_preempted: Callable[[int], bool] = lambda dispatch: False

    @classmethod
    def unsaved(cls, *, progress: bool) -> Self:
        """For training in memory."""
        return cls(
            log=lambda record: False,
            log_every_steps=100,
            save=None,
            save_every_steps=None,
            save_every_seconds=math.inf,
            progress=progress,
        )


class Record(NamedTuple):
    """A line of the log, whose values the devices may not have reached yet."""

    place: Mapping[str, float]
    is_finite: jax.Array
    validation: Started | None
    state: TrainState | None  # If it might be saved.
    must_save: bool


class Dispatch(NamedTuple):
    last_step: int
    steps: int
    metrics: Metrics  # Each has a value per step, and then perhaps padding.
    waited: float  # The seconds spent on its feed.
    record: Record | None


class Reporter:
    """Use it in a `with`.

    Attributes:
        seconds: The time since the first dispatch. It is the writer's, a little late, so that all
            hosts make the same choices by it.
        steps_per_second: By that clock.
    """

    def __init__(self, reporting: Reporting, span: range, step: int, batch_size: int) -> None:
        self.seconds = self.steps_per_second = 0.0
        self._reporting, self._batch_size = reporting, batch_size
        self._saved_step = step if reporting.save else None
        self._queue: deque[tuple[Dispatch, Callable[[], float], int]] = deque()
        self._ticked: float | None = None
        self._finished = 0
        self._bar, self._shown = _progress_bar(span, step, reporting.progress), dict[str, str]()
        self._start_window()

    def add(self, dispatch: Dispatch) -> None:
        for values in dispatch.metrics.values():
            values.copy_to_host_async()
        now = time.monotonic()
        passed, self._ticked = hosts.announced(now - (self._ticked or now)), now
        self._queue.append((dispatch, passed, self._finished))

    def settle(self, *, leave: int) -> None:
        """Waits for all but the newest `leave` dispatches."""
        while len(self._queue) > leave:
            dispatch, passed, finished_by_then = self._queue.popleft()
            self._read(dispatch)
            self.seconds += passed()
            self.steps_per_second = finished_by_then / max(self.seconds, 1e-9)
            self._finished += dispatch.steps
            self._bar.update(dispatch.steps)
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
            raise self._diverged(
                f"The {name.replace('_', ' ')} is {values[name][at]} at step {step}"
            )
        for name, each in values.items():
            self._values.setdefault(name, []).extend(each.tolist())
        self._waited += dispatch.waited

    def _report(self, step: int, record: Record) -> None:
        if not record.is_finite:
            raise self._diverged(f"A weight is not finite after step {step}")
        validated = record.validation() if record.validation else {}
        if any(map(math.isnan, validated.values())):
            raise self._diverged(f"Validation gives NaN after step {step}")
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
        is_best = self._reporting.log(line) and self._reporting.keeps_best
        self._shown |= _for_display(line)
        self._bar.set_postfix(self._shown, refresh=False)
        if self._reporting.save and record.state and (record.must_save or is_best):
            self._reporting.save(step, record.state)
            self._saved_step = step

    def _start_window(self) -> None:
        self._values: dict[str, list[float]] = {}
        self._start, self._waited = time.monotonic(), 0.0

    def _diverged(self, fault: str) -> DivergenceError:
        if self._saved_step is None:
            return DivergenceError(f"{fault}. Try a lower optimizer.learning_rate.")
        return DivergenceError(
            f"{fault}, so training has stopped. The last good checkpoint, of step "
            f"{self._saved_step}, is kept. Try a lower optimizer.learning_rate or an "
            "optimizer.clip_norm, in a new workdir."
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()


def _progress_bar(span: range, step: int, enabled: bool) -> tqdm:
    is_watched = sys.stderr.isatty() or "ipykernel" in sys.modules
    return tqdm(
        initial=step - span.start,
        total=len(span),
        unit="step",
        disable=not enabled,
        mininterval=0.2 if is_watched else 30,  # Keeps a job's log file short.
        maxinterval=60,
        dynamic_ncols=True,
    )


def _for_display(record: Mapping[str, float]) -> dict[str, str]:
    formats = {"loss": ".4g", "val/accuracy": ".1%", "rows_per_second": ",.0f"}
    return {
        name.replace("_per_second", "/s"): format(record[name], style)
        for name, style in formats.items()
        if name in record
    }
