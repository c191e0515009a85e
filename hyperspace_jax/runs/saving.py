"""Runs the loop in a run folder, from its newest checkpoint."""

from collections.abc import Mapping

from hyperspace_jax.distributed import hosts
from hyperspace_jax.jobs.job import Job
from hyperspace_jax.objectives import heads
from hyperspace_jax.runs import checkpoints, metrics_log
from hyperspace_jax.runs.folder import RunFolder
from hyperspace_jax.training import loop, preemption, step
from hyperspace_jax.training.reporting import Reporting


def fit(job: Job, folder: RunFolder) -> step.TrainState:
    settings, state, path = job.settings, job.start, folder.checkpoints_path
    saved_step = checkpoints.latest_step(path)
    if saved_step is not None:
        names = heads.names_in(job.learner_at(state))
        shardings = heads.layout(state, names, job.inference.mesh)
        state = checkpoints.restore(path, saved_step, step.released(state), shardings, names)
    with (
        preemption.watched() as is_preempted,
        metrics_log.Journal(folder, settings, saved_step or 0) as log,
        checkpoints.Checkpoints(path, keep=settings["checkpoint.keep"]) as saver,
    ):

        def record(figures: Mapping[str, float]) -> bool:
            log.log(figures)
            return log.best_step == figures["step"]

        def save(count: int, state: step.TrainState) -> None:
            log.flush()
            saver.best_step = log.best_step if settings["checkpoint.keep_best"] else None
            saver.save(count, state)

        if saved_step is None:
            save(0, state)
        reporting = Reporting(
            log=record,
            log_every_steps=settings["logging.every_steps"],
            save=save,
            save_every_steps=settings["checkpoint.every_steps"],
            save_every_seconds=settings["checkpoint.every_seconds"],
            progress=settings["logging.progress"] and hosts.is_writer(),
            keeps_best=settings["checkpoint.keep_best"],
            before_step=log.before_step,
            pauses=log.pauses,
            is_preempted=is_preempted,
        )
        return loop.run_stages(state, job.stages, reporting)
