"""`train`: from a config to a finished run folder."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ml_collections import ConfigDict

from hyperspace_jax import build
from hyperspace_jax.data import loading, pair_loading
from hyperspace_jax.distributed import launch
from hyperspace_jax.io import files
from hyperspace_jax.options import checking
from hyperspace_jax.runs.fitting import fit
from hyperspace_jax.runs.folder import RunFolder, preflight
from hyperspace_jax.runs.run import Run
from hyperspace_jax.training.callbacks import checked_functions
from hyperspace_jax.workflows.opening import load_run


def train(
    config: ConfigDict | Mapping[str, Any],
    workdir: files.PathLike,
    *,
    data: loading.Data | None = None,
    tree: loading.Tree | None = None,
    pairs: pair_loading.Given = None,
    callbacks: Sequence[Callable[[dict[str, float]], object]] = (),
) -> Run:
    """Builds the objects that a config describes, and trains them with `fit`.

    An unfinished run is resumed. A finished one is evaluated again if that is asked otherwise.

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
    options, folder = checking.check(config), RunFolder(workdir)
    callbacks = checked_functions(callbacks)
    preflight(folder, options.num_devices, options.head.shards)

    options, dataset = build.dataset(options, data, tree, pairs, folder=folder)
    model, loss, optimizer = build.model(options), build.loss(options), build.optimizer(options)
    keywords = build.keywords(options, dataset)
    fit(model, loss, dataset, optimizer=optimizer, callbacks=callbacks, workdir=workdir, **keywords)
    return load_run(workdir)
