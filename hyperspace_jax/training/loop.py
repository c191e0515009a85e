"""The one training loop. It is given its stages, and callbacks to report to.

It only queues work. Losses, validation and checkpoints are handled a few dispatches later.
"""

import bisect
import contextlib
import time
from collections.abc import Callable, Sequence

from hyperspace_jax.distributed import memory
from hyperspace_jax.distributed.preemption import Preempted
from hyperspace_jax.training.callbacks import Callback, Moment
from hyperspace_jax.training.reporting import Dispatch, Pending, Reporter
from hyperspace_jax.training.stages import Stage
from hyperspace_jax.training.state import TrainState, copied, is_finite

# The host reads each dispatch's results this many dispatches late, so the device never waits.
_IN_FLIGHT = 2
_DISPATCH_SECONDS = 0.1  # Long beside the host's work, and short beside a warning of preemption.


def run_stages(
    state: TrainState,
    stages: Sequence[Stage],
    callbacks: Sequence[Callback] = (),
    record_every: int = 100,
    is_preempted: Callable[[], bool] = lambda: False,
) -> TrainState:
    """Goes on from wherever the state is, to the end or until a callback stops it.

    Raises:
        DivergenceError: If a loss, gradient or weight is not finite. No callback sees such a state.
        Preempted: After the callbacks have had the step at which a SIGTERM was noticed.
    """
    intervals = [record_every, *filter(None, (callback.every_steps for callback in callbacks))]
    with contextlib.ExitStack() as exits:
        for callback in callbacks:
            exits.callback(callback.close)
        for stage in stages:
            if int(state.step) < stage.last_step:
                reporter = Reporter(callbacks, stage.batch_size)
                state = _run(state, stage, reporter, intervals, is_preempted)
                if reporter.stopped:
                    return reporter.stopped
    return state


def _run(
    state: TrainState,
    stage: Stage,
    reporter: Reporter,
    intervals: Sequence[int],
    is_preempted: Callable[[], bool],
) -> TrainState:
    step, callbacks = int(state.step), reporter.callbacks
    if step == stage.first_step:
        state = stage.begin(state)
    take, can_copy, validated = stage.feed(step), memory.is_slight(state), {*stage.validation_steps}
    stops = sorted({stage.last_step}.union(validated, *(callback.pauses for callback in callbacks)))
    for callback in callbacks:
        callback.on_stage(range(stage.first_step, stage.last_step), step)
    while step < stage.last_step and not reporter.stopped:
        for callback in callbacks:
            callback.before_steps(step + 1, state)
        pace = max(int(_DISPATCH_SECONDS * reporter.steps_per_second), 1)
        room = min(
            pace, stops[bisect.bisect(stops, step)] - step, *(n - step % n for n in intervals)
        )
        count = stage.step_counts[bisect.bisect(stage.step_counts, room) - 1]
        asked, fed = time.monotonic(), take(count)
        waited = time.monotonic() - asked
        state, metrics = stage.advance(state, fed)
        step += count

        must_stop, record = is_preempted(), None
        must_wait = must_stop or step == stage.last_step
        if must_wait or step in validated or any(step % n == 0 for n in intervals):
            validation = stage.validate(state) if stage.validate and step in validated else None
            moment = Moment(step, reporter.seconds, step in validated, must_wait)
            is_needed = sum(callback.needs_state(moment) for callback in callbacks) > 0
            # The next dispatch consumes the state, so it is copied, or else used before that.
            must_wait |= is_needed and not can_copy
            held = None if not is_needed else state if must_wait else copied(state)
            record = Pending(stage.describe(step), is_finite(state), validation, held)
        reporter.add(Dispatch(step, count, metrics, waited, record))
        reporter.settle(leave=0 if must_wait else _IN_FLIGHT)
        if must_stop:
            raise Preempted(int(reporter.stopped.step) if reporter.stopped else step)
    return state
