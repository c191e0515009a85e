"""A trained run, opened from its folder."""

import dataclasses
import functools
import html
import math
import warnings
from collections.abc import Callable, Iterator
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
from hyperspace_jax.evaluation import confidence, detection, outputs, summary
from hyperspace_jax.evaluation.cluster_outputs import ClusterOutcome, Partition
from hyperspace_jax.evaluation.network import Network
from hyperspace_jax.io import files
from hyperspace_jax.jobs import face_inputs, inputs
from hyperspace_jax.jobs import learner as learners
from hyperspace_jax.models.encoder import Encoder
from hyperspace_jax.objectives import heads, registry
from hyperspace_jax.ood import Detector
from hyperspace_jax.registry import source
from hyperspace_jax.runs import checkpoints, metrics_log
from hyperspace_jax.runs.folder import RunFolder
from hyperspace_jax.training import step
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
    return Run(workdir, registry.find(loss) if isinstance(loss, str) else loss, best)


def outcome_of(
    run: "Run",
    data: inputs.Data | None = None,
    tree: inputs.Tree | None = None,
    *,
    own_data: inputs.Data | None = None,
) -> outputs.Outcome:
    """The run's network on its own data, or on the test examples of other data."""
    manifest = run._manifest
    if tree is not None:
        given = inputs.load_tree(manifest.settings, manifest.classes, tree)
        manifest = dataclasses.replace(manifest, tree=given)
    make: Callable[..., outputs.Outcome] = outputs.Outcome
    if manifest.learns_from_pairs:
        make = functools.partial(ClusterOutcome, stored=run._clusters_path)
    parts = run._encoder, run.objective, run._inference, manifest
    if data is None:
        fitted = {name: v for name, v in _known_figures(run).items() if name == "temperature"}
        return make(*parts, run._dataset(own_data), fitted)
    return make(*parts, inputs.load_test_split(manifest, data), _known_figures(run))


def predictions_of(run: "Run", embeddings: np.ndarray) -> confidence.Predictions:
    temperature = _known_figures(run).get("temperature", 1)
    return run._inference.predictions(run.objective, embeddings, temperature)


def clusters_of(run: "Run", embeddings: np.ndarray) -> np.ndarray:
    partition = Partition.load(run._clusters_path)
    objective = None if len(partition.centers) else run.objective
    return partition.assign(embeddings, objective, run._inference)


def _known_figures(run: "Run") -> dict[str, float]:
    return outputs.for_steering(run.results) | run.results


class Run:
    """A run's settings, metrics and model. Get one from `train` or `load_run`."""

    def __init__(
        self, workdir: files.PathLike, loss: registry.Loss | None = None, best: bool = False
    ) -> None:
        self._folder, self._is_best = RunFolder(workdir), best
        self._manifest = self._folder.manifest()
        self._loss = self._known_loss() if loss is None else self._checked_loss(loss)

    def __repr__(self) -> str:
        return f"Run({str(self.workdir)!r}, results={self.results})"

    def _repr_html_(self) -> str:
        state = f"{self._manifest.settings['loss.name']}, in {self.workdir}"
        table = summary.Results(self.results)._repr_html_() or "<p>It has no metrics.</p>"
        return f"<p><code>{html.escape(state)}</code></p>{table}"

    @property
    def workdir(self) -> Path:
        return self._folder.path

    @property
    def config(self) -> ConfigDict:
        """A copy of the config, with every option filled in."""
        return recipes.as_config(self._manifest.settings)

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
        best = metrics_log.best_step(
            record for record in self.history if record["step"] <= steps[-1]
        )
        if best is None or best not in steps:
            raise UserError(
                f"{self.workdir} has not kept its best checkpoint. Train with validation examples "
                "and --config.checkpoint.keep_best=true."
            )
        return best

    @functools.cached_property
    def objective(self) -> Any:
        """The trained `Objective` or `PairObjective`, with what it has learnt."""
        if self._loss is None:
            name = self._manifest.settings["loss.name"]
            raise UserError(
                f'{self.workdir} was trained with the loss "{name}", and opening a run never '
                "imports code. Name that loss yourself: load_run(workdir, loss=...), or "
                "--loss module:attribute. Embedding works without it."
            )
        shards = {"head.shards": self._inference.mesh.shape[meshes.CLASSES]}
        manifest = dataclasses.replace(self._manifest, settings=self._manifest.settings | shards)
        objective = learners.start_objective(manifest, self._loss, self._inference.mesh)
        return self._restored("objective", objective)

    @functools.cached_property
    def detectors(self) -> dict[str, Detector]:
        """The detectors of `config.ood.detectors`, by name. Give them what `embed` returns."""
        return dict(self._each_detector())

    def embed(self, x: ArrayLike) -> np.ndarray:
        """`[examples, dim]` embeddings of inputs in the training data's own shape and units.

        A run on 8-bit images also takes a list of image files, of any size.
        """
        return self._network.embed(x)

    def predict(self, x: ArrayLike) -> np.ndarray:
        """`[examples]` predicted labels, as given in `y_train`; or clusters, from pairs."""
        if self._manifest.learns_from_pairs:
            return clusters_of(self, self.embed(x))
        indices = self._inference.predict(self.objective, self.embed(x))["accuracy"]
        return self._manifest.classes.decode(indices)

    def evaluate(
        self, data: inputs.Data | None = None, *, tree: inputs.Tree | None = None
    ) -> dict[str, float]:
        """Computes metrics from the checkpoint, and writes nothing.

        Args:
            data: A file, name or dict whose `x_test` and `y_test` are evaluated; all examples of a
                table. By default, the run's own validation and test examples.
            tree: A label tree to evaluate against, in place of the run's own.
        """
        if data is not None and self._manifest.learns_from_pairs and self._is_own(data):
            outcome = outcome_of(self, None, tree, own_data=data)  # The pairs name its examples.
        else:
            outcome = outcome_of(self, data, tree)
        results = outcome.results(outcome.score(self._each_detector()))
        manifest = self._manifest
        if data is None and (faces := face_inputs.plan(manifest.settings, manifest.reader, ())):
            results |= outcome.judge_faces(faces)[0]
        return summary.Results(results)

    def _each_detector(self) -> Iterator[tuple[str, Detector]]:
        return iter(()) if self._is_best else detection.load_each(self._folder.detectors_path)

    @property
    def _clusters_path(self) -> Path:
        if self._is_best:
            raise UserError(
                "A run's clusters belong to its last checkpoint. Only embed with its best."
            )
        return self._folder.clusters_path

    def _is_own(self, data: inputs.Data) -> bool:
        try:
            return self._dataset(data).fingerprint() == self._manifest.data_fingerprint
        except UserError:
            return False

    def _dataset(self, data: inputs.Data | None) -> Dataset:
        manifest = self._manifest
        name = manifest.settings["data.name"]
        if data is None and name and Path(name).is_absolute() and not Path(name).exists():
            raise UserError(
                f"The run's data, {name}, has moved. Pass it as --data (in Python, data=)."
            )
        dataset = inputs.load_dataset(
            manifest.settings, data, manifest.supervision, manifest.groups, manifest.framing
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
        name, stored = self._manifest.settings["loss.name"], self._manifest.loss_fingerprint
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
        name = self._manifest.settings["loss.name"]
        if self._manifest.loss_fingerprint is None:
            return registry.BUILT_IN.get(name)
        return registry.registered(name)

    @functools.cached_property
    def _inference(self) -> learners.Inference:
        settings = self._manifest.settings
        mesh = meshes.make_mesh(None, math.gcd(settings["head.shards"], jax.device_count()))
        return learners.Inference.of(self._manifest, mesh)

    @functools.cached_property
    def _encoder(self) -> Encoder:
        return self._restored(
            "encoder", nnx.eval_shape(lambda: learners.build_encoder(self._manifest))
        )

    @property
    def _network(self) -> Network:
        return Network(self._encoder, self._inference, self._manifest.reader)

    def _restored(self, name: str, part: Part) -> Part:
        params, variables = step.arrays_of(part)
        template: dict[str, Any] = {"params": {name: params}, "variables": {name: variables}}
        padded, path = heads.names_in(part, name), self._folder.checkpoints_path
        shardings = heads.layout(template, padded, self._inference.mesh)
        stored = checkpoints.restore(path, self.step, template, shardings, padded)
        return step.with_state(
            nnx.graphdef(part), stored["params"][name], stored["variables"][name]
        )
