"""Runs the loop with a run's callbacks: in memory, or in a folder from its newest checkpoint."""

import contextlib
from collections.abc import Iterator, Sequence

import numpy as np

from hyperspace_jax.distributed import hosts, launch, preemption
from hyperspace_jax.errors import DivergenceError, UserError
from hyperspace_jax.objectives import heads
from hyperspace_jax.runs import checkpoints
from hyperspace_jax.runs.folder import RunFolder
from hyperspace_jax.runs.metrics_log import MetricsLog, Profiler, TensorBoard
from hyperspace_jax.runs.plan import Plan
from hyperspace_jax.runs.settings import Settings
from hyperspace_jax.training import loop
from hyperspace_jax.training.callbacks import (
    Callback,
    EarlyStopping,
    Function,
    History,
    Moment,
    ProgressBar,
    Record,
    UsersCallbacks,
)
from hyperspace_jax.training.selection import Criterion
from hyperspace_jax.training.stages import Stage, TrainSetup
from hyperspace_jax.training.state import TrainState, free_buffers


def run_loop(
    plan: Plan,
    setup: TrainSetup,
    stages: Sequence[Stage],
    folder: RunFolder | None,
    functions: Sequence[Function] = (),
) -> tuple[TrainState, list[Record]]:
    """Trains whatever steps remain, and returns the last state and the whole log."""
    settings, criterion = plan.settings, Criterion.of(plan.selection_metric)
    state, log, is_preempted = setup.start, History(criterion), lambda: False
    callbacks: list[Callback] = [UsersCallbacks(functions)]
    with contextlib.ExitStack() as exits:
        if folder:
            state, has_ended = _restored(setup, stages, folder)
            log = MetricsLog(folder, int(state.step), criterion)
            if has_ended:
                return state, log.records
            folder.list_contradictions(plan.dataset.pairs)
            is_preempted = exits.enter_context(preemption.watched())
            callbacks += [log, *exits.enter_context(_saving(folder, settings, log, state))]
        else:
            callbacks.append(log)
        if settings.progress and hosts.count() == 1:
            launch.describe(setup.inference.mesh)
        if settings.progress and hosts.is_writer():
            callbacks.append(ProgressBar())
        if settings.patience:
            callbacks.append(
                EarlyStopping(criterion, settings.patience, settings.min_delta, log.records)
            )
        state = loop.run_stages(state, stages, callbacks, settings.log_every_steps, is_preempted)
    return state, log.records


def _restored(
    setup: TrainSetup, stages: Sequence[Stage], folder: RunFolder
) -> tuple[TrainState, bool]:
    """The state of the newest checkpoint, or else the first, and whether training has ended."""
    state, path = setup.start, folder.checkpoints_path
    saved = checkpoints.latest_step(path)
    if len(set(hosts.from_each(np.array(-1 if saved is None else saved)).flat)) > 1:
        raise UserError(f"The hosts see different checkpoints in {path}. Repeat the command.")
    has_ended = saved is not None and saved in (folder.stopped_at(), stages[-1].last_step)
    if not has_ended and hosts.from_writer(folder.results_path.exists()):
        raise UserError(
            f"{path} lacks the last checkpoint, so this run cannot be evaluated again. Restore it, "
            "or remove results.json to train again."
        )
    if saved is not None:
        names = heads.names_in(setup.learner_at(state))
        shardings = heads.layout(state, names, setup.inference.mesh)
        state = checkpoints.restore(path, saved, free_buffers(state), shardings, names)
    return state, has_ended


@contextlib.contextmanager
def _saving(
    folder: RunFolder, settings: Settings, log: MetricsLog, state: TrainState
) -> Iterator[list[Callback]]:
    """Yields the callbacks that write the folder, and waits for the last save."""
    folder.mark_stop(None)
    step = int(state.step)
    with checkpoints.Checkpoints(folder.checkpoints_path, keep=settings.keep_checkpoints) as store:
        writers: list[Callback] = [saver := Checkpointer(folder, store, settings, log)]
        if saver.saved_step is None:
            saver.save(0, state)
        if settings.profile_steps:
            writers.append(Profiler(folder.path / "tensorboard", step, settings.profile_steps))
        if settings.tensorboard and hosts.is_writer():
            writers.append(TensorBoard(folder.path / "tensorboard", step))
        try:
            yield writers
        except DivergenceError as error:
            kept = f"The last good checkpoint, of step {saver.saved_step}, is kept"
            raise DivergenceError(f"{error} {kept}, so choose a new workdir.") from None


class Checkpointer(Callback):
    """Saves a checkpoint on schedule, and with `keep_best` whenever validation improves."""

    def __init__(
        self, folder: RunFolder, store: checkpoints.Checkpoints, settings: Settings, log: MetricsLog
    ) -> None:
        self._folder, self._store, self._log = folder, store, log
        self._every_seconds, self._keeps_best = settings.save_every_seconds, settings.keep_best
        self.every_steps, self._due = settings.save_every_steps, set[int]()
        self.saved_step = checkpoints.latest_step(folder.checkpoints_path)

    def on_stage(self, steps: range, finished: int) -> None:
        self._next_time = self._every_seconds

    def needs_state(self, moment: Moment) -> bool:
        is_multiple = self.every_steps and moment.step % self.every_steps == 0
        if moment.is_last or is_multiple or moment.seconds >= self._next_time:
            self._due.add(moment.step)
            self._next_time = moment.seconds + self._every_seconds
        return moment.step in self._due or (self._keeps_best and moment.is_validated)

    def on_stop(self, step: int) -> None:
        self._due.add(step)
        self._folder.mark_stop(step)  # It counts once that step's checkpoint is whole.

    def on_record(self, record: Record, state: TrainState | None) -> None:
        is_best = self._keeps_best and record is self._log.best
        if state and (record["step"] in self._due or is_best):
            self.save(int(record["step"]), state)

    def save(self, step: int, state: TrainState) -> None:
        self._log.flush()
        best = self._log.best if self._keeps_best else None
        self._store.best_step = int(best["step"]) if best else None
        self._store.save(step, state)
        self.saved_step = step
