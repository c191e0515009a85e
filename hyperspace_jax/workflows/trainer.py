"""`train`: from a config to a finished run folder."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ml_collections import ConfigDict

from hyperspace_jax.data.dataset import Dataset
from hyperspace_jax.distributed import launch
from hyperspace_jax.io import files
from hyperspace_jax.jobs import inputs, loading, pair_inputs
from hyperspace_jax.jobs.job import prepare
from hyperspace_jax.options import checking
from hyperspace_jax.options.manifest import Manifest
from hyperspace_jax.runs import changed_defaults
from hyperspace_jax.runs.finishing import Finisher
from hyperspace_jax.runs.folder import RunFolder
from hyperspace_jax.runs.run import Run
from hyperspace_jax.runs.saving import fit
from hyperspace_jax.runs.starting import preflight
from hyperspace_jax.runs.weights import origin_of
from hyperspace_jax.training.callbacks import Callback, UsersCallbacks


def train(
    config: ConfigDict | Mapping[str, Any],
    workdir: files.PathLike,
    *,
    data: inputs.Data | None = None,
    tree: inputs.Tree | None = None,
    pairs: pair_inputs.Given = None,
    callbacks: Sequence[Callable[[dict[str, float]], object]] = (),
) -> Run:
    """Trains, evaluates and plots a run, or resumes it. A finished one only gets what it lacks.

    Args:
        config: As from `get_config`. It is not changed.
        workdir: The run folder, on a disk or in a bucket. One that holds a run with another config,
            other data or other code is refused, as is one that another process trains in.
        data: Takes the place of `config.data.name`. It may also be a data frame, an `(x, y)`
            pair, or a dict of arrays named as in an `.npz` file.
        tree: Takes the place of `config.tree.name`. It may also be a `LabelTree`.
        pairs: Takes the place of `config.pairs.name`. It may also be `[pairs, 3]` values: first,
            second and linked.
        callbacks: Each gets the records of `metrics.jsonl`, on the host that writes. One that
            returns True ends training at that step.

    Returns:
        The finished `Run`.

    Raises:
        UserError: For bad input, before anything is written.
        DivergenceError: If the loss stops being finite. The last good checkpoint is kept.
        SystemExit: On SIGTERM, once the current step is saved.

    Examples:
        >>> config = hx.get_config("virtual_softmax:digits", {"epochs": 2, "logging.plots": False})
        >>> run = hx.train(config, "runs/first")
        >>> run.embed(np.zeros((5, 64))).shape
        (5, 2)
    """
    launch.start()
    folder, users = RunFolder(workdir), UsersCallbacks(callbacks)
    checked = changed_defaults.as_started(checking.resolve(config), folder)
    preflight(checked, folder)
    origin, stored = origin_of(checked, folder), folder.stored()
    manifest, dataset = loading.load(checked, data, tree, pairs, origin=origin, stored=stored)
    folder.check_available(manifest)
    return train_on(manifest, dataset, folder, users)


def train_on(manifest: Manifest, dataset: Dataset, folder: RunFolder, users: Callback) -> Run:
    """For data that is loaded, and a folder that has been found available."""
    if not folder.has_all_of(manifest):
        finisher = Finisher(manifest, dataset, folder)
        job = prepare(manifest, dataset, origin_of(manifest.config, folder))
        with folder.claimed(manifest):
            folder.list_contradictions(dataset.pairs)
            state = fit(job, folder, users)
            finisher.evaluate(job, state)
    return Run(folder.path)
