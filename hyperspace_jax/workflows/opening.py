"""`load_run`, and what a stored run gains from having a config."""

from __future__ import annotations

import contextlib
import functools
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from ml_collections import ConfigDict

from hyperspace_jax.build import faces, fetching
from hyperspace_jax.data import loading, sources
from hyperspace_jax.data.dataset import Dataset
from hyperspace_jax.data.trained_on import TrainedOn
from hyperspace_jax.errors import UserError
from hyperspace_jax.evaluation.evaluator import Evaluator
from hyperspace_jax.io import files
from hyperspace_jax.options import checking, recipes
from hyperspace_jax.options.table import Options
from hyperspace_jax.runs.folder import RunFolder
from hyperspace_jax.runs.run import Run
from hyperspace_jax.runs.stored_run import StoredRun


def load_run(
    workdir: files.PathLike,
    *,
    loss: str | Callable[..., Any] | None = None,
    model: Any = None,
    best: bool = False,
) -> Run:
    """Opens a run folder at its newest checkpoint, on whatever devices there are.

    Nothing is written, and no code that the folder names is imported. A model or a loss
    that computes something else than it did in training is refused.

    Args:
        workdir: The run folder, finished or not.
        loss: For a run trained with your own loss: that loss, or its `module:attribute`. Only
            `predict`, `evaluate` and `objective` need it, and not if it is registered already.
        model: Likewise for your own model, which everything but the stored metrics needs. It may
            be a module that is built already, with any weights.
        best: Opens the checkpoint that `checkpoint.keep_best` kept. The run's results, detectors,
            temperature and clusters belong to the last one, so this has none of them.

    Returns:
        The `Run`. Its weights are read when they are first needed.

    Examples:
        >>> config = hx.get_config("virtual_softmax:digits", {"epochs": 2, "logging.plots": False})
        >>> run = hx.train(config, "runs/first")
        >>> load_run("runs/first").results == run.results
        True
    """
    run = _ConfiguredRun(workdir, best=best, loss=loss, model=model)
    if model is not None:
        run._network  # noqa: B018 (which checks it)
    return run


def stored_config(workdir: files.PathLike, overrides: Mapping[str, Any]) -> ConfigDict:
    """The config that a run has stored, to go on with whatever its recipe has since become."""
    if (manifest := RunFolder(workdir).stored()) is None:
        raise UserError(f"{workdir} holds no run to go on with. Give --config to start one.")
    if not manifest.is_config:
        raise UserError(
            f"{workdir} was trained by hx.fit, so it has no config. Repeat that call to resume it."
        )
    checking.refuse_stored_code(manifest.settings, workdir, overrides)
    return recipes.as_config(checking.override(recipes.stored(manifest.settings), overrides))


class _ConfiguredRun(StoredRun):
    """A stored run that finds its data and its benchmarks through its config, if it has one."""

    @property
    def config(self) -> ConfigDict | None:
        return recipes.as_config(self._options) if self._manifest.is_config else None

    @property
    def _options(self) -> Options:
        return recipes.stored(self._manifest.settings if self._manifest.is_config else {})

    @functools.cached_property
    def _trained_on(self) -> TrainedOn:  # type: ignore[override]
        """A run from before that record gets it from its data, if that is still a file at hand."""
        name = self._options.data.name
        if not self._folder.trained_on_path.exists() and name and not sources.is_tfds(name):
            with contextlib.suppress(UserError), warnings.catch_warnings(action="ignore"):
                return self._dataset(None).trained_on
        return self._folder.trained_on()

    def _benchmarks(self) -> list[Evaluator]:
        return [*filter(None, [faces.evaluator(self._options, self._manifest.reader, ())])]

    def _dataset(self, data: loading.Data | None) -> Dataset:
        manifest, name = self._manifest, self._options.data.name
        if data is not None or not manifest.is_config:
            fetching.fetch_all(
                manifest.data, sources.portable_name(data) if sources.is_named(data) else None
            )
            return super()._dataset(data)
        if name and sources.is_path(name) and not files.any_path(name).exists():
            raise UserError(
                f"The run's data, {name}, has moved. Pass it as --data (in Python, data=)."
            )
        fetching.fetch_all(manifest.data, name)
        dataset = loading.load_dataset(name, manifest.data, self._folder.trained_on().inherited)
        if dataset.fingerprint() != manifest.data_fingerprint:
            raise UserError(
                f"{name} has changed since this run was trained. To use it all the same, pass it "
                "as --data (in Python, data=)."
            )
        return dataset
