"""The one training loop. It is given a step, a source of batches and somewhere to report.

It only queues work. Losses, validation and checkpoints are dealt with a little later, from behind.
"""

import bisect
import dataclasses
import itertools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from hyperspace_jax.distributed import memory
from hyperspace_jax.training import step as steps
from hyperspace_jax.training.feeds import Take
from hyperspace_jax.training.preemption import Preempted
from hyperspace_jax.training.reporting import Dispatch, Record, Reporter, Reporting
from hyperspace_jax.training.step import Metrics, TrainState
from hyperspace_jax.training.validation import Started

# The host reads each dispatch's results this many dispatches late, so the device never waits.
_IN_FLIGHT = 2
_DISPATCH_SECONDS = 0.1  # Long beside the host's work, and short beside a warning of preemption.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Stage:
    """A stretch of training with one step function and one source of batches."""

    advance: Callable[[TrainState, Any], tuple[TrainState, Metrics]]  # Takes a feed's steps.
    feed: Callable[[int], Take]  # From the number of finished steps.
    most_steps: int  # In one dispatch. How they are grouped changes no bit of the result.
    batch_size: int
    first_step: int  # The steps that earlier stages take.
    last_step: int
    begin: Callable[[TrainState], TrainState]  # Never saved, so a resume repeats it.
    describe: Callable[[int], Mapping[str, float]]  # Where a step lies, such as its epoch.
    validate: Callable[[TrainState], Started] | None
    validation_steps: Sequence[int]


def run_stages(state: TrainState, stages: Sequence[Stage], reporting: Reporting) -> TrainState:
    """Goes on from wherever the state is."""
    dispatches = itertools.count(1)
    for stage in stages:
        if int(state.step) < stage.last_step:
            state = _run_stage(state, stage, reporting, dispatches)
    return state


def _run_stage(
    state: TrainState, stage: Stage, reporting: Reporting, dispatches: Iterator[int]
) -> TrainState:
    """Trains from a state that is already saved, to the stage's last step, which it saves.

    Raises:
        DivergenceError: If a loss, gradient or weight is not finite. No such state is saved.
        Preempted: After saving the step at which a SIGTERM was noticed.
    """
    step = int(state.step)
    if step == stage.first_step:
        state = stage.begin(state)
    take, saved_at, can_copy = stage.feed(step), 0.0, memory.is_slight(state)
    validated = set(stage.validation_steps)
    stops = sorted({*validated, *reporting.pauses, stage.last_step})
    span = range(stage.first_step, stage.last_step)
    with Reporter(reporting, span, step, stage.batch_size) as reporter:
        while step < stage.last_step:
            reporting.before_step(step + 1, state)
            pace = min(max(int(_DISPATCH_SECONDS * reporter.steps_per_second), 1), stage.most_steps)
            count = min(pace, _next_stop(step, stops, reporting) - step)
            asked, fed = time.monotonic(), take(count)
            waited = time.monotonic() - asked
            state, metrics = stage.advance(state, fed)
            step += count

            must_stop = reporting.is_preempted(next(dispatches))
            must_wait = must_stop or step == stage.last_step
            must_save = must_wait or _is_due(step, reporting.save_every_steps)
            record = None
            if must_save or step in validated or _is_due(step, reporting.log_every_steps):
                must_save |= reporter.seconds - saved_at >= reporting.save_every_seconds
                saved_at = reporter.seconds if must_save else saved_at
                validation = stage.validate(state) if stage.validate and step in validated else None
                may_save = bool(
                    reporting.save and (must_save or (validation and reporting.keeps_best))
                )
                # The next dispatch consumes the state, so it is copied, or else saved before that.
                must_wait |= may_save and not can_copy
                held = None if not may_save else state if must_wait else steps.copied(state)
                record = Record(
                    stage.describe(step), steps.is_finite(state), validation, held, must_save
                )
            reporter.add(Dispatch(step, count, metrics, waited, record))
            reporter.settle(leave=0 if must_wait else _IN_FLIGHT)
            if must_stop:
                raise Preempted(step)
    return state


def _next_stop(step: int, stops: Sequence[int], reporting: Reporting) -> int:
    """The next step after which the host has something to do."""
    intervals = filter(None, (reporting.log_every_steps, reporting.save_every_steps))
    return min(stops[bisect.bisect(stops, step)], *(step + n - step % n for n in intervals))


def _is_due(step: int, interval: int | None) -> bool:
    return interval is not None and step % interval == 0
