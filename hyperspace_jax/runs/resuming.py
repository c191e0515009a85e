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
    BestState,
    Callback,
    EarlyStopping,
    Function,
    History,
    LowestLossStopping,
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
    """Trains whatever steps remain, and returns the run's final state and the whole log."""
    state, log, kept = _trained(plan, setup, stages, folder, functions)
    if not (plan.settings.restore_best and log.best) or log.best["step"] == int(state.step):
        return state, log.records
    if folder:
        return _read(setup, folder, int(log.best["step"]), state), log.records
    return kept.state if kept else state, log.records


def _trained(
    plan: Plan,
    setup: TrainSetup,
    stages: Sequence[Stage],
    folder: RunFolder | None,
    functions: Sequence[Function],
) -> tuple[TrainState, History, BestState | None]:
    settings, criterion, kept = plan.settings, Criterion.of(plan.selection_metric), None
    state, log, is_preempted = setup.start, History(criterion), lambda: False
    callbacks: list[Callback] = [UsersCallbacks(functions)]
    with contextlib.ExitStack() as exits:
        if folder:
            state, has_ended = _restored(setup, stages, folder)
            log = MetricsLog(folder, int(state.step), criterion)
            if has_ended:
                return state, log, None
        if settings.restore_best and not log.records and (validate := stages[0].validate):
            log.on_record({"step": 0, "epoch": 0.0, **validate(state)()}, None)
        if folder:
            assert isinstance(log, MetricsLog)
            folder.list_contradictions(plan.dataset.pairs)
            is_preempted = exits.enter_context(preemption.watched())
            callbacks += [log, *exits.enter_context(_saving(folder, settings, log, state))]
        else:
            kept = BestState(log, state) if settings.restore_best else None
            callbacks += filter(None, (log, kept))
        if settings.progress and hosts.count() == 1:
            launch.describe(setup.inference.mesh)
        if settings.progress and hosts.is_writer():
            callbacks.append(ProgressBar())
        if settings.patience:
            callbacks.append(
                EarlyStopping(criterion, settings.patience, settings.min_delta, log.records)
            )
        if after := settings.lowest_loss_after:
            callbacks.append(LowestLossStopping(after, stages[-1].validation_steps, log.records))
        state = loop.run_stages(state, stages, callbacks, settings.log_every_steps, is_preempted)
    return state, log, kept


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
    return state if saved is None else _read(setup, folder, saved, state), has_ended


def _read(setup: TrainSetup, folder: RunFolder, step: int, like: TrainState) -> TrainState:
    names = heads.names_in(setup.learner_at(like))
    shardings = heads.layout(like, names, setup.inference.mesh)
    return checkpoints.restore(folder.checkpoints_path, step, free_buffers(like), shardings, names)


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
        self._every_seconds = settings.save_every_seconds
        self._keeps_best = settings.keep_best or settings.restore_best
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
