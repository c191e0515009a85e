"""`train`: from a config to a finished run folder."""

import warnings
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from hyperspace_jax.config import options
from hyperspace_jax.config.manifest import Manifest
from hyperspace_jax.config.table import Config
from hyperspace_jax.data.dataset import Dataset
from hyperspace_jax.distributed import hosts
from hyperspace_jax.evaluation.curves import Curves
from hyperspace_jax.evaluation.evaluator import evaluate
from hyperspace_jax.io import files
from hyperspace_jax.jobs import inputs, loading, pair_inputs
from hyperspace_jax.jobs.job import prepare
from hyperspace_jax.runs import changed_defaults
from hyperspace_jax.runs.folder import RunFolder
from hyperspace_jax.runs.metrics_log import TensorBoard
from hyperspace_jax.runs.run import Run
from hyperspace_jax.runs.saving import fit


def train(
    config: ConfigDict | Mapping[str, Any],
    workdir: files.PathLike,
    *,
    data: inputs.Data | None = None,
    tree: inputs.Tree | None = None,
    pairs: pair_inputs.Given = None,
) -> Run:
    """Trains, evaluates and plots a run, or resumes it, or returns it if it has finished.

    Args:
        config: As from `get_config`. It is not changed.
        workdir: The run folder, on a disk or in a bucket. One that holds a run with another config,
            other data or other loss code is refused, as is one that another process trains in.
        data: Takes the place of `config.data.name`. It may also be a data frame, an `(x, y)`
            pair, or a dict of arrays named as in an `.npz` file.
        tree: Takes the place of `config.tree.name`. It may also be a `LabelTree`.
        pairs: Takes the place of `config.pairs.name`. It may also be `[pairs, 3]` values: first,
            second and linked.

    Raises:
        UserError: For bad input, before anything is written.
        DivergenceError: If the loss stops being finite. The last good checkpoint is kept.
        SystemExit: On SIGTERM, once the current step is saved.
    """
    settings, folder = options.resolve(config), RunFolder(workdir)
    former = changed_defaults.former_values(settings, folder)
    checked = Config.of(changed_defaults.reverted(settings, former))
    manifest, dataset = loading.load(checked, data, tree, pairs)
    folder.check_available(manifest)
    changed_defaults.announce(former, folder.path)
    return train_on(manifest, dataset, folder)


def train_on(manifest: Manifest, dataset: Dataset, folder: RunFolder) -> Run:
    """For a folder that has been found available."""
    if hosts.from_writer(folder.results() is None):
        job = prepare(manifest, dataset)
        if manifest.config.logging.tensorboard:
            TensorBoard.library()
        with folder.claimed(manifest):
            folder.list_contradictions(dataset.pairs)
            subject = job.subject(fit(job, folder))
            subject.fingerprint = folder.manifest().fingerprint()
            evaluators = [Curves(folder.history()), *job.evaluators]
            with folder.for_outputs() as subject.out:
                results = evaluate(subject, evaluators, plots=manifest.config.logging.plots)
        for advice in filter(None, (each.advice(subject, results) for each in evaluators)):
            warnings.warn(advice, stacklevel=3)
    return Run(folder.path)
