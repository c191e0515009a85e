"""A run that is opened from its folder. Its weights are read when they are first needed."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import jax
from flax import nnx

from hyperspace_jax.data.trained_on import TrainedOn
from hyperspace_jax.distributed import meshes
from hyperspace_jax.errors import UserError, listing
from hyperspace_jax.evaluation import detectors, summary
from hyperspace_jax.io import files
from hyperspace_jax.models.encoder import Encoder
from hyperspace_jax.models.inference import Inference, Network
from hyperspace_jax.objectives import registry
from hyperspace_jax.ood import Detector
from hyperspace_jax.runs import evaluators
from hyperspace_jax.runs.folder import RunFolder
from hyperspace_jax.runs.own_code import OwnCode
from hyperspace_jax.runs.plan import placed_objective
from hyperspace_jax.runs.run import Run
from hyperspace_jax.runs.weights import Weights


class StoredRun(Run):
    def __init__(self, workdir: files.PathLike, *, best: bool = False, **code: Any) -> None:
        """`code` has any of the user's parts, as `OwnCode` takes them."""
        self._folder, self._is_best = RunFolder(workdir), best
        files.refresh(self.workdir)
        self._manifest = self._folder.manifest()
        self._code = OwnCode(self._manifest, str(self.workdir), **code)

    @property
    def workdir(self) -> Path:
        return self._folder.path

    @property
    def results(self) -> dict[str, float]:
        return summary.Results((not self._is_best and self._folder.results()) or {})

    @property
    def history(self) -> list[dict[str, float]]:
        return self._folder.history()

    @functools.cached_property
    def step(self) -> int:
        if (final := self._folder.final_step(self._manifest)) is None:
            raise UserError(
                f"{self._folder.checkpoints_path} holds no checkpoint. Copy the whole run folder, "
                "or train it."
            )
        if not self._is_best:
            return final
        best = self._folder.best_step(self._manifest.selection_metric)
        if best is None or best not in self._folder.steps():
            raise UserError(
                f"{self.workdir} has not kept its best checkpoint. Train with validation examples "
                "and --config.checkpoint.keep_best=true."
            )
        return best

    @functools.cached_property
    def objective(self) -> Any:
        loss, mesh = self._code.loss(), self._inference.mesh
        self._code.check("loss")
        task = dataclasses.replace(self._manifest.task, class_shards=mesh.shape[meshes.CLASSES])
        empty = placed_objective(
            lambda key: registry.build(loss, task, nnx.Rngs(key)), jax.random.key(0), mesh, task
        )
        return self._weights.restored(empty, "objective", mesh)

    @functools.cached_property
    def _network(self) -> Network:  # type: ignore[override]
        spec, manifest = self._code.model(), self._manifest
        build = functools.partial(spec.build, manifest.task, jax.random.key(0))
        # A user's module may compute on its arrays as it is built.
        empty = self._checked(build) if spec.network.is_users else nnx.eval_shape(build)
        encoder = self._weights.restored(empty, "encoder", self._inference.mesh)
        return Network(encoder, self._inference, manifest.reader)

    def _checked(self, build: Callable[[], Encoder]) -> Encoder:
        fault, advice = "This model does not fit", "Give the one that it was trained with."
        try:
            empty = build()
        except (TypeError, ValueError) as error:  # As JAX and Flax report shapes that do not fit.
            reason = str(error).splitlines()[0]
            raise UserError(f"{fault} the run in {self.workdir} ({reason}). {advice}") from error
        if misfits := self._weights.misfits(empty, "encoder"):
            raise UserError(f"{fault} the run in {self.workdir}: {listing(misfits, 3)}. {advice}")
        self._code.check("model")
        return empty

    @functools.cached_property
    def _predictor(self) -> Any:
        stored = None if self._is_best else self._folder
        return evaluators.predictor(self._manifest, lambda: self.objective, self._inference, stored)

    @functools.cached_property
    def _inference(self) -> Inference:
        manifest = self._manifest
        mesh = meshes.make_mesh(None, math.gcd(manifest.task.class_shards, jax.device_count()))
        is_own = manifest.model.network.is_users or manifest.loss.is_users
        check_code = self._code.check_module if is_own else None
        return Inference(mesh, manifest.block_size, manifest.task.num_classes, check_code)

    @functools.cached_property
    def _trained_on(self) -> TrainedOn:  # type: ignore[override]
        return self._folder.trained_on()

    @functools.cached_property
    def _weights(self) -> Weights:
        return Weights(self._folder.checkpoints_path, self.step)

    def _each_detector(self) -> Iterable[tuple[str, Detector]]:
        if self._is_best or not self._folder.results_path.exists():
            return ()
        folder = self._folder.detectors_path
        return detectors.load_each(folder, lambda: (self._network, self._predictor))
