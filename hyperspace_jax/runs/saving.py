"""Runs the loop in a run folder, from its newest checkpoint."""

from collections.abc import Iterator

import numpy as np

from hyperspace_jax.distributed import hosts, launch, preemption
from hyperspace_jax.errors import DivergenceError, UserError
from hyperspace_jax.jobs.job import Job
from hyperspace_jax.jobs.selecting import criterion_of
from hyperspace_jax.objectives import heads
from hyperspace_jax.options import table
from hyperspace_jax.runs import checkpoints
from hyperspace_jax.runs.folder import RunFolder
from hyperspace_jax.runs.metrics_log import MetricsLog, Profiler, TensorBoard
from hyperspace_jax.training import loop
from hyperspace_jax.training.callbacks import Callback, EarlyStopping, Moment, ProgressBar, Record
from hyperspace_jax.training.state import TrainState, free_buffers


class Checkpointer(Callback):
    """It follows the log, which knows the best step."""

    def __init__(
        self,
        folder: RunFolder,
        store: checkpoints.Checkpoints,
        when: table.Checkpoint,
        log: MetricsLog,
    ) -> None:
        self._folder, self._store, self._when, self._log = folder, store, when, log
        self.every_steps, self._due = when.every_steps, set[int]()
        self.saved_step = checkpoints.latest_step(folder.checkpoints_path)

    def on_stage(self, steps: range, finished: int) -> None:
        self._next_time = self._when.every_seconds

    def needs_state(self, moment: Moment) -> bool:
        is_multiple = self.every_steps and moment.step % self.every_steps == 0
        if moment.is_last or is_multiple or moment.seconds >= self._next_time:
            self._due.add(moment.step)
            self._next_time = moment.seconds + self._when.every_seconds
        return moment.step in self._due or (self._when.keep_best and moment.is_validated)

    def on_stop(self, step: int) -> None:
        self._due.add(step)
        self._folder.mark_stop(step)  # It counts once that step's checkpoint is whole.

    def on_record(self, record: Record, state: TrainState | None) -> None:
        is_best = self._when.keep_best and record is self._log.best
        if state and (record["step"] in self._due or is_best):
            self.save(int(record["step"]), state)

    def save(self, step: int, state: TrainState) -> None:
        self._log.flush()
        best = self._log.best if self._when.keep_best else None
        self._store.best_step = int(best["step"]) if best else None
        self._store.save(step, state)
        self.saved_step = step


def fit(job: Job, folder: RunFolder, users: Callback) -> TrainState:
    config, state, path = job.manifest.config, job.start, folder.checkpoints_path
    saved, criterion = checkpoints.latest_step(path), criterion_of(job.manifest)
    if len(set(hosts.from_each(np.array(-1 if saved is None else saved)).flat)) > 1:
        raise UserError(f"The hosts see different checkpoints in {path}. Repeat the command.")
    has_ended = saved is not None and saved in (folder.stopped_at(), job.stages[-1].last_step)
    if not has_ended and hosts.from_writer(folder.results_path.exists()):
        raise UserError(
            f"{path} lacks the last checkpoint, so this run cannot be evaluated again. Restore it, "
            "or remove results.json to train again."
        )
    if saved is not None:
        names = heads.names_in(job.setup.learner_at(state))
        shardings = heads.layout(state, names, job.setup.inference.mesh)
        state = checkpoints.restore(path, saved, free_buffers(state), shardings, names)
    log = MetricsLog(folder, saved or 0, criterion)
    if has_ended:
        return state
    folder.mark_stop(None)
    if config.logging.progress and hosts.count() == 1:
        launch.describe(job.setup.inference.mesh)
    with (
        preemption.watched() as is_preempted,
        checkpoints.Checkpoints(path, keep=config.checkpoint.keep) as store,
    ):
        saver = Checkpointer(folder, store, config.checkpoint, log)
        if saved is None:
            saver.save(0, state)
        callbacks = [users, log, saver, *_displays(config.logging, folder, saved or 0)]
        if patience := config.early_stopping.patience:
            min_delta = config.early_stopping.min_delta
            callbacks.append(EarlyStopping(criterion, patience, min_delta, log.records))
        try:
            every = config.logging.every_steps
            return loop.run_stages(state, job.stages, callbacks, every, is_preempted)
        except DivergenceError as error:
            kept = f"The last good checkpoint, of step {saver.saved_step}, is kept"
            raise DivergenceError(f"{error} {kept}, so choose a new workdir.") from None


def _displays(logging: table.Logging, folder: RunFolder, step: int) -> Iterator[Callback]:
    if logging.profile_steps:
        yield Profiler(folder.path / "tensorboard", step, logging.profile_steps)
    if logging.tensorboard and hosts.is_writer():
        yield TensorBoard(folder.path / "tensorboard", step)
    if logging.progress and hosts.is_writer():
        yield ProgressBar()
