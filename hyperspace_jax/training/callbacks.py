"""The loop's callbacks, through which it logs, saves, shows progress and stops early."""

import contextlib
import inspect
import math
import sys
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import jax
import numpy as np
from tqdm import tqdm

from hyperspace_jax.distributed import hosts
from hyperspace_jax.errors import UserError
from hyperspace_jax.training.selection import Criterion
from hyperspace_jax.training.state import TrainState, copied

Record = Mapping[str, float]  # A line of the metrics log.
Function = Callable[[dict[str, float]], object]  # A user's callback.
_SHOWN = {"loss": ".4g", "val/accuracy": ".1%", "val/map@r": ".1%", "rows_per_second": ",.0f"}


class Moment(NamedTuple):
    """A step that is to have a record. All hosts see the same, clock included."""

    step: int
    seconds: float  # Since the stage began or resumed.
    is_validated: bool
    is_last: bool  # Of the stage, or before a preemption.


class Callback:
    """The loop calls these methods a little after each step, in the same order on every host."""

    every_steps: int | None = None  # Asks for a record at the multiples of this step.
    pauses: Collection[int] = ()  # Steps with which a dispatch must end.

    def on_stage(self, steps: range, finished: int) -> None:
        """Called as a stage begins or resumes."""

    def before_steps(self, first: int, state: TrainState) -> None:
        """Before a dispatch is queued."""

    def after_steps(self, count: int) -> None:
        """Once the devices have finished a dispatch."""

    def needs_state(self, moment: Moment) -> bool:
        """Whether `on_record` may need that step's state, which costs a copy or a wait."""
        return False

    def should_stop(self, record: Record) -> bool:
        """Whether training ends with this record's step. One that may say so needs the state."""
        return False

    def on_stop(self, step: int) -> None:
        """Called before the step's record, if any callback has asked to stop."""

    def on_record(self, record: Record, state: TrainState | None) -> None:
        """Called with each line of the log, a little after its step."""

    def close(self) -> None:
        """However the loop ends."""


class ProgressBar(Callback):
    def __init__(self) -> None:
        self._bar, self._shown = tqdm(disable=True), dict[str, str]()

    def on_stage(self, steps: range, finished: int) -> None:
        self.close()
        is_watched = sys.stderr.isatty() or "ipykernel" in sys.modules
        self._bar = tqdm(
            initial=finished - steps.start,
            total=len(steps),
            unit="step",
            mininterval=0.2 if is_watched else 30,  # Keeps a job's log file short.
            maxinterval=60,
            dynamic_ncols=True,
        )

    def after_steps(self, count: int) -> None:
        self._bar.update(count)

    def on_record(self, record: Record, state: TrainState | None) -> None:
        for name, style in _SHOWN.items():
            if name in record:
                label = name.replace("rows_per_second", "examples/s")
                self._shown[label] = format(record[name], style)
        self._bar.set_postfix(self._shown, refresh=False)

    def close(self) -> None:
        self._bar.close()


class History(Callback):
    """Keeps the records, and knows the one with the best validation metric."""

    def __init__(self, criterion: Criterion, earlier: Iterable[Record] = ()) -> None:
        self._criterion, self.records = criterion, list(earlier)
        self.best = criterion.best(self.records)

    def on_record(self, record: Record, state: TrainState | None) -> None:
        self.records.append(record)
        self.best = self._criterion.best([self.best or {}, record])


def checked_functions(functions: Iterable[Function]) -> list[Function]:
    if callable(functions) or isinstance(functions, str):
        raise UserError("callbacks must be a list, as in callbacks=[wandb.log].")
    for function in (listed := list(functions)):
        try:
            with contextlib.suppress(ValueError):  # Some built-in functions have no signature.
                inspect.signature(function).bind({})
        except TypeError:
            name = getattr(function, "__name__", repr(function))
            raise UserError(
                f"The callback {name} must be a function of one argument, a record of metrics."
            ) from None
    return listed


class UsersCallbacks(Callback):
    """Functions of a record, which only the host that writes calls. One that returns True stops."""

    def __init__(self, functions: Sequence[Function]) -> None:
        self._functions = functions
        self._are_any = bool(hosts.from_writer(bool(self._functions)))

    def needs_state(self, moment: Moment) -> bool:
        return self._are_any

    def should_stop(self, record: Record) -> bool:
        answers = [function(dict(record)) for function in self._functions if hosts.is_writer()]
        wanted = any(
            isinstance(a, bool | np.bool_ | jax.Array) and np.asarray(a).tolist() is True
            for a in answers
        )
        return self._are_any and bool(hosts.from_writer(wanted))


class EarlyStopping(Callback):
    """Stops once `patience` validations in a row have not beaten the best by over `min_delta`."""

    def __init__(
        self, criterion: Criterion, patience: int, min_delta: float, earlier: Iterable[Record]
    ) -> None:
        self._criterion, self._patience, self._min_delta = criterion, patience, min_delta
        self._best, self._misses = -math.inf, 0
        for record in earlier:
            self.should_stop(record)

    def needs_state(self, moment: Moment) -> bool:
        return moment.is_validated

    def should_stop(self, record: Record) -> bool:
        if (merit := self._criterion.merit(record)) is None:
            return False
        is_better = merit > self._best + self._min_delta
        self._best, self._misses = (merit, 0) if is_better else (self._best, self._misses + 1)
        return self._misses >= self._patience


class LowestLossStopping(Callback):
    """Stops at the first epoch past `after` whose mean training loss is the lowest yet."""

    def __init__(self, after: int, ends: Collection[int], earlier: Iterable[Record]) -> None:
        """`ends` are the steps at which epochs end."""
        self._after, self._ends, self._lowest = after, set(ends), math.inf
        self._step, self._sum, self._steps = 0, 0.0, 0
        for record in earlier:
            self.should_stop(record)

    def needs_state(self, moment: Moment) -> bool:
        return moment.step in self._ends

    def should_stop(self, record: Record) -> bool:
        steps, self._step = int(record["step"]) - self._step, int(record["step"])
        if "pretraining" in record or not steps:
            return False
        self._sum, self._steps = self._sum + steps * record["loss"], self._steps + steps
        if self._step not in self._ends:
            return False
        mean, lowest = self._sum / self._steps, self._lowest
        self._lowest, self._sum, self._steps = min(mean, lowest), 0.0, 0
        return mean < lowest and int(record["epoch"]) > self._after


class BestState(Callback):
    """Keeps the state of the log's best record, for a run that has no checkpoints."""

    def __init__(self, log: History, start: TrainState) -> None:
        self._log, self.state = log, copied(start)

    def needs_state(self, moment: Moment) -> bool:
        return moment.is_validated

    def on_record(self, record: Record, state: TrainState | None) -> None:
        if state and record is self._log.best:
            self.state = copied(state)
