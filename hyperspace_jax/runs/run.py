"""A trained run, opened from its folder."""

import dataclasses
import functools
import html
import math
import warnings
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np
from flax import nnx
from ml_collections import ConfigDict
from numpy.typing import ArrayLike

from hyperspace_jax.config import recipes
from hyperspace_jax.data.dataset import Dataset
from hyperspace_jax.distributed import meshes
from hyperspace_jax.errors import UserError
from hyperspace_jax.evaluation import detectors, summary
from hyperspace_jax.evaluation.detection import Detection
from hyperspace_jax.evaluation.evaluator import Subject, evaluate
from hyperspace_jax.io import files
from hyperspace_jax.jobs import evaluators, face_inputs, inputs
from hyperspace_jax.jobs import learner as learners
from hyperspace_jax.jobs.loading import supervision_of
from hyperspace_jax.models.encoder import Encoder
from hyperspace_jax.models.inference import Inference, Network
from hyperspace_jax.objectives import heads, registry
from hyperspace_jax.ood import Detector
from hyperspace_jax.registry import source
from hyperspace_jax.runs import checkpoints
from hyperspace_jax.runs.folder import RunFolder
from hyperspace_jax.training.selection import Criterion, fitted_value
from hyperspace_jax.training.state import arrays_of, with_state
from hyperspace_jax.trees import LabelTree

Part = TypeVar("Part", bound=nnx.Module)


def load_run(
    workdir: files.PathLike, *, loss: str | registry.Loss | None = None, best: bool = False
) -> "Run":
    """Opens a run folder at its newest checkpoint, on whatever devices there are.

    Nothing is written, and no code that the folder names is imported.

    Args:
        workdir: The run folder, finished or not.
        loss: For a run trained with your own loss: that loss, or its `module:attribute`. Only
            `predict`, `evaluate` and `objective` need it, and not if it is registered already.
        best: Opens the checkpoint that `checkpoint.keep_best` kept. The run's results, detectors,
            temperature and clusters belong to the last one, so this has none of them.
    """
    return Run(workdir, registry.LOSSES.find(loss) if isinstance(loss, str) else loss, best)


class Run:
    """A run's config, metrics and model. Get one from `train` or `load_run`."""

    def __init__(
        self, workdir: files.PathLike, loss: registry.Loss | None = None, best: bool = False
    ) -> None:
        self._folder, self._is_best = RunFolder(workdir), best
        self._manifest = self._folder.manifest()
        self._supervision = supervision_of(self._manifest)
        self._loss = self._known_loss() if loss is None else self._checked_loss(loss)

    def __repr__(self) -> str:
        return f"Run({str(self.workdir)!r}, results={self.results})"

    def _repr_html_(self) -> str:
        state = f"{self._manifest.config.loss.name}, in {self.workdir}"
        table = summary.Results(self.results)._repr_html_() or "<p>It has no metrics.</p>"
        return f"<p><code>{html.escape(state)}</code></p>{table}"

    @property
    def workdir(self) -> Path:
        return self._folder.path

    @property
    def config(self) -> ConfigDict:
        """A copy of the config, with every option filled in."""
        return recipes.as_config(self._manifest.config.flat())

    @property
    def class_names(self) -> tuple[str, ...]:
        """The name of each class, in the order of the class weights."""
        return self._manifest.classes.names

    @property
    def tree(self) -> LabelTree | None:
        """The label tree, if the run has one. The folder keeps its own copy."""
        return self._manifest.tree

    @property
    def results(self) -> dict[str, float]:
        """The metrics in `results.json`; empty until the run has finished."""
        return summary.Results((not self._is_best and self._folder.results()) or {})

    @property
    def history(self) -> list[dict[str, float]]:
        """The records in `metrics.jsonl`."""
        return self._folder.history()

    @functools.cached_property
    def step(self) -> int:
        """The step of the checkpoint that this object uses."""
        steps = checkpoints.steps_in(self._folder.checkpoints_path)
        if not steps:
            raise UserError(
                f"{self._folder.checkpoints_path} holds no checkpoint. Copy the whole run folder, "
                "or train it."
            )
        if not self._is_best:
            return steps[-1]
        saved = (record for record in self.history if record["step"] <= steps[-1])
        best = Criterion(self._supervision.selects_by).best(saved)
        if best is None or best["step"] not in steps:
            raise UserError(
                f"{self.workdir} has not kept its best checkpoint. Train with validation examples "
                "and --config.checkpoint.keep_best=true."
            )
        return int(best["step"])

    @functools.cached_property
    def objective(self) -> Any:
        """The trained `Objective` or `PairObjective`, with what it has learnt."""
        if self._loss is None:
            name = self._manifest.config.loss.name
            raise UserError(
                f'{self.workdir} was trained with the loss "{name}", and opening a run never '
                "imports code. Name that loss yourself: load_run(workdir, loss=...), or "
                "--loss module:attribute. Embedding works without it."
            )
        mesh = self._inference.mesh
        config = self._manifest.config.with_({"head.shards": mesh.shape[meshes.CLASSES]})
        manifest = dataclasses.replace(self._manifest, config=config)
        objective = learners.start_objective(manifest, self._loss, mesh)
        return self._restored("objective", objective)

    @functools.cached_property
    def detectors(self) -> dict[str, Detector]:
        """The detectors of `config.ood.detectors`, by name. Give them what `embed` returns."""
        return {} if self._is_best else dict(detectors.load_each(self._folder.detectors_path))

    def embed(self, x: ArrayLike) -> np.ndarray:
        """`[examples, dim]` embeddings of inputs in the training data's own shape and units.

        A run on 8-bit images also takes a list of image files, of any size.
        """
        return self._network.embed(x)

    def predict(self, x: ArrayLike) -> np.ndarray:
        """`[examples]` predicted labels, as given in `y_train`; or clusters, from pairs."""
        return self._predictor.predict(self.embed(x))

    def evaluate(
        self, data: inputs.Data | None = None, *, tree: inputs.Tree | None = None
    ) -> dict[str, float]:
        """Computes metrics from the checkpoint, and writes nothing.

        Args:
            data: A file, name or dict whose `x_test` and `y_test` are evaluated; all examples of a
                table. By default, the run's own validation and test examples.
            tree: A label tree to evaluate against, in place of the run's own.
        """
        manifest, config = self._manifest, self._manifest.config
        if tree is not None:
            manifest = dataclasses.replace(
                manifest, tree=inputs.load_tree(config, manifest.classes, tree)
            )
        # Pairs name the examples of the run's own data.
        if data is None or (not self._supervision.needs_labels and self._is_own(data)):
            dataset, chosen = self._dataset(data), evaluators.of_splits(manifest)
        else:
            dataset = inputs.load_test_split(manifest, data, self._supervision)
            chosen = evaluators.of_splits(manifest, fitted_value("curvature", self.results))
        if config.ood.detectors and not self._is_best:
            chosen.append(Detection(stored=self._folder.detectors_path))
        if data is None and (faces := face_inputs.evaluator(config, manifest.reader, ())):
            chosen.append(faces)
        return summary.Results(evaluate(self._subject(dataset), chosen))

    def _subject(self, dataset: Dataset) -> Subject:
        return Subject(dataset, self._network, self._predictor)

    @functools.cached_property
    def _predictor(self) -> Any:
        stored, mesh = None if self._is_best else self._folder, self._inference.mesh
        return self._supervision.predictor(self._manifest, lambda: self.objective, mesh, stored)

    def _is_own(self, data: inputs.Data) -> bool:
        try:
            return self._dataset(data).fingerprint() == self._manifest.data_fingerprint
        except UserError:
            return False

    def _dataset(self, data: inputs.Data | None) -> Dataset:
        manifest = self._manifest
        name = manifest.config.data.name
        if data is None and name and Path(name).is_absolute() and not Path(name).exists():
            raise UserError(
                f"The run's data, {name}, has moved. Pass it as --data (in Python, data=)."
            )
        dataset = inputs.load_dataset(
            manifest.config, data, self._supervision, manifest.groups, manifest.framing
        )
        if data is not None and any(
            getattr(dataset, name) != getattr(manifest, name)
            for name in ("classes", "input_shape", "feature_names")
        ):
            raise UserError(
                f"The data has other classes or columns than {self.workdir} was "
                "trained on. Give that run's data."
            )
        if data is None and dataset.fingerprint() != manifest.data_fingerprint:
            raise UserError(
                f"{name} has changed since this run was trained. To "
                "use it all the same, pass it as --data (in Python, data=)."
            )
        return dataset

    def _checked_loss(self, loss: registry.Loss) -> registry.Loss:
        name, stored = self._manifest.config.loss.name, self._manifest.loss_fingerprint
        if stored is None and loss is not registry.BUILT_IN.get(name):
            raise UserError(
                f'{self.workdir} was trained with the built-in loss "{name}". Leave loss '
                "(--loss) out."
            )
        if stored is not None and stored != source.fingerprint(loss):
            message = f'This loss\'s code is not that of "{name}" when {self.workdir} was trained.'
            warnings.warn(message, stacklevel=4)
        return loss

    def _known_loss(self) -> registry.Loss | None:
        name = self._manifest.config.loss.name
        if self._manifest.loss_fingerprint is None:
            return registry.BUILT_IN.get(name)
        return registry.LOSSES.users.get(name)

    @functools.cached_property
    def _inference(self) -> Inference:
        config = self._manifest.config
        mesh = meshes.make_mesh(None, math.gcd(config.head.shards, jax.device_count()))
        return self._manifest.inference(mesh)

    @functools.cached_property
    def _encoder(self) -> Encoder:
        return self._restored(
            "encoder", nnx.eval_shape(lambda: learners.build_encoder(self._manifest))
        )

    @property
    def _network(self) -> Network:
        return Network(self._encoder, self._inference, self._manifest.reader)

    def _restored(self, name: str, part: Part) -> Part:
        params, variables = arrays_of(part)
        template: dict[str, Any] = {"params": {name: params}, "variables": {name: variables}}
        padded, path = heads.names_in(part, name), self._folder.checkpoints_path
        shardings = heads.layout(template, padded, self._inference.mesh)
        stored = checkpoints.restore(path, self.step, template, shardings, padded)
        return with_state(nnx.graphdef(part), stored["params"][name], stored["variables"][name])
