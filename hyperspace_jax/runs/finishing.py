"""Evaluates a trained run into its folder, for the first time or to add to what is there."""

import dataclasses
import warnings

from hyperspace_jax.data.dataset import Dataset
from hyperspace_jax.evaluation.curves import Curves
from hyperspace_jax.evaluation.evaluator import evaluate
from hyperspace_jax.jobs import evaluators
from hyperspace_jax.jobs.job import Job
from hyperspace_jax.options.manifest import Manifest
from hyperspace_jax.runs.folder import RunFolder
from hyperspace_jax.runs.metrics_log import TensorBoard
from hyperspace_jax.training.state import TrainState


class Finisher:
    """It is made before training, so that a fault in the evaluation's options shows at once."""

    def __init__(self, manifest: Manifest, dataset: Dataset, folder: RunFolder) -> None:
        self._folder, self._finished = folder, folder.finished()
        stored = folder.detectors_path if self._finished else None
        self._evaluators = evaluators.after_training(manifest, dataset, self._finished, stored)
        if manifest.config.logging.tensorboard:
            TensorBoard.library()

    def evaluate(self, job: Job, state: TrainState) -> None:
        """`run.json` never claims more than a `results.json` beside it has."""
        folder, asked, finished = self._folder, job.manifest, self._finished
        if not finished:
            folder.record_evaluation(asked, adds=False)
        record = folder.manifest().evaluated_as(asked, adds=True)
        context = job.context(state, folder if finished else None)
        context = dataclasses.replace(
            context, fingerprint=record.fingerprint(), **evaluators.distances(record)
        )
        chosen = [Curves(folder.history()), *self._evaluators]
        earlier = folder.results() if finished else None
        with folder.for_outputs() as context.out:
            results = evaluate(context, chosen, plots=record.config.logging.plots, earlier=earlier)
        folder.record_evaluation(asked, adds=True)
        for advice in filter(None, (evaluator.advice(context, results) for evaluator in chosen)):
            warnings.warn(advice, stacklevel=4)
