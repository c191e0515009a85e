"""Checks and trains a sweep's runs, and remembers those that failed."""

import dataclasses
import sys
import traceback
import warnings
from pathlib import Path
from typing import Any

from hyperspace_jax.data.dataset import Dataset
from hyperspace_jax.data.pairs import Constraints
from hyperspace_jax.distributed import hosts
from hyperspace_jax.errors import DivergenceError, UserError
from hyperspace_jax.io import files
from hyperspace_jax.io.locks import InUseError
from hyperspace_jax.jobs import fetching, inputs, job, loading, pair_inputs
from hyperspace_jax.jobs.supervision import Supervision
from hyperspace_jax.models.registry import MODELS
from hyperspace_jax.options import checking
from hyperspace_jax.options.manifest import Manifest
from hyperspace_jax.options.table import Config
from hyperspace_jax.runs.finishing import Finisher
from hyperspace_jax.runs.folder import RunFolder
from hyperspace_jax.runs.weights import origin_of
from hyperspace_jax.training.callbacks import Callback
from hyperspace_jax.workflows import trainer

FAILURE = "failed.txt"


@dataclasses.dataclass
class Runner:
    """Runs are named by their folder, relative to `root`."""

    root: Path
    data: inputs.Data | None
    tree: inputs.Tree | None
    pairs: pair_inputs.Given
    is_one_of_many: bool

    def __post_init__(self) -> None:
        self._loaded: dict[object, Dataset] = {}
        self._checked: dict[str, tuple[Manifest, Constraints | None]] = {}
        self._failed: set[str] = set()
        self._missing: fetching.Missing = {}

    def check(
        self, name: str, settings: checking.Settings, *, trace: bool = False, is_trial: bool = False
    ) -> None:
        config, folder = Config.of(settings), RunFolder(self.root / name)
        given, origin = (self.data, self.tree, self.pairs), origin_of(config, folder)
        manifest, dataset = loading.load(
            config,
            *given,
            origin=origin,
            stored=folder.stored(),
            missing=self._missing,
            load_dataset=self._dataset,
        )
        self._checked[name] = manifest, dataset.pairs
        if is_trial and not (dataset.val or dataset.pairs):
            raise UserError("Tuning needs validation examples. Raise data.validation_fraction.")
        if not (dataset.val or dataset.test or dataset.pairs):
            warnings.warn("Runs with no validation or test examples give no metrics.", stacklevel=2)
        folder.check_available(manifest)
        if trace and not folder.has_all_of(manifest):
            Finisher(manifest, dataset, folder)
            job.prepare(manifest, dataset, origin)

    def results(self, name: str) -> dict[str, float] | None:
        files.refresh(self.root / name, depth=0)  # Another job of an array may have finished it.
        return RunFolder(self.root / name).results()

    def has_failed(self, name: str) -> bool:
        return name in self._failed or (self.root / name / FAILURE).exists()

    def is_settled(self, name: str) -> bool:
        manifest, _ = self._checked.get(name, (None, None))
        is_done = manifest is not None and RunFolder(self.root / name).has_all_of(manifest)
        return is_done or bool(hosts.from_writer(self.has_failed(name)))

    def train(self, name: str, settings: checking.Settings, place: str) -> None:
        """A run that failed in an earlier call is tried again."""
        if name not in self._checked:
            self.check(name, settings)
        (manifest, constraints), folder = self._checked[name], RunFolder(self.root / name)
        is_finished = folder.has_all_of(manifest)
        if settings["logging.progress"] and hosts.is_writer():
            print(f"[{place}] {name}{' (finished before)' * is_finished}", file=sys.stderr)
        if is_finished or name in self._failed:
            return
        origin, supervision = origin_of(manifest.config, folder), loading.supervision_of(manifest)
        resize_crop = origin and origin.resize_crop_for(manifest.config)
        dataset = self._dataset(
            manifest.config,
            self.data,
            supervision,
            resize_crop,
            as_released=manifest.reads_as_released,
        )
        if hosts.is_writer():
            (folder.path / FAILURE).unlink(missing_ok=True)
        try:
            trainer.train_on(
                manifest, dataclasses.replace(dataset, pairs=constraints), folder, Callback()
            )
        except InUseError:
            if not self.is_one_of_many or hosts.count() > 1:
                raise
        except OSError:  # A full disk would fail every later run too.
            raise
        except Exception as error:
            if hosts.count() > 1 and not isinstance(error, DivergenceError):
                raise  # The other hosts may not have seen it.
            self._record(name, error)

    def _record(self, name: str, error: Exception) -> None:
        self._failed.add(name)
        if hosts.is_writer():
            files.make_folder(self.root / name)
            files.write_text(self.root / name / FAILURE, "".join(traceback.format_exception(error)))
            warnings.warn(f"{name} failed, and the sweep goes on: {error}", stacklevel=2)

    def _dataset(
        self,
        config: Config,
        data: inputs.Data | None,
        kind: Supervision,
        resize_crop: Any,
        *,
        as_released: bool,
    ) -> Dataset:
        """Keeps one data set in memory, for as long as consecutive runs share it."""
        key = (
            config.data,
            config.ood.sets,
            config.evaluation,
            config.model.pretrained,
            MODELS.is_users(config.model.name),
            kind.name,
            resize_crop,
            as_released,
        )
        if key not in self._loaded:
            loaded = inputs.load_dataset(config, data, kind, resize_crop, as_released=as_released)
            self._loaded = {key: loaded}
        return self._loaded[key]
