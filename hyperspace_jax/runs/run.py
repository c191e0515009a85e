"""A trained run, opened from its folder."""

from __future__ import annotations

import dataclasses
import functools
import html
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from ml_collections import ConfigDict
from numpy.typing import ArrayLike

from hyperspace_jax.data import sources
from hyperspace_jax.data.dataset import Dataset
from hyperspace_jax.distributed import meshes
from hyperspace_jax.errors import UserError
from hyperspace_jax.evaluation import detectors, summary
from hyperspace_jax.evaluation.detection import Detection
from hyperspace_jax.evaluation.evaluator import EvalContext, evaluate
from hyperspace_jax.evaluation.extras.retrieval import CURVATURE
from hyperspace_jax.io import files
from hyperspace_jax.jobs import evaluators, face_inputs, inputs
from hyperspace_jax.jobs import learner as learners
from hyperspace_jax.jobs.loading import supervision_of
from hyperspace_jax.jobs.selecting import criterion_of
from hyperspace_jax.models.encoder import Encoder
from hyperspace_jax.models.inference import Inference, Network
from hyperspace_jax.models.registry import MODELS
from hyperspace_jax.objectives.registry import LOSSES
from hyperspace_jax.ood import Detector
from hyperspace_jax.options import recipes
from hyperspace_jax.runs import exporting
from hyperspace_jax.runs.folder import RunFolder
from hyperspace_jax.runs.reopening import Reopened
from hyperspace_jax.runs.weights import Weights
from hyperspace_jax.tables.column_spec import ColumnSpec
from hyperspace_jax.training.selection import fitted_value
from hyperspace_jax.trees import LabelTree


def load_run(
    workdir: files.PathLike,
    *,
    loss: str | Callable[..., Any] | None = None,
    model: str | Callable[..., Any] | None = None,
    best: bool = False,
) -> Run:
    """Opens a run folder at its newest checkpoint, on whatever devices there are.

    Nothing is written, and no code that the folder names is imported.

    Args:
        workdir: The run folder, finished or not.
        loss: For a run trained with your own loss: that loss, or its `module:attribute`. Only
            `predict`, `evaluate` and `objective` need it, and not if it is registered already.
        model: Likewise for your own model, which everything but the stored metrics needs.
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
    return Run(workdir, loss, model, best)


class Run:
    """A run's config, metrics and model. Get one from `train` or `load_run`."""

    def __init__(
        self, workdir: files.PathLike, loss: Any = None, model: Any = None, best: bool = False
    ) -> None:
        self._folder, self._is_best = RunFolder(workdir), best
        files.refresh(self.workdir)
        self._manifest = self._folder.manifest()
        self._supervision = supervision_of(self._manifest)
        config, parts = self._manifest.config, self._manifest.parts
        self._loss = Reopened(
            LOSSES, config.loss.name, self._manifest.loss_fingerprint, self.workdir, loss
        )
        self._model = Reopened(
            MODELS, config.model.name, parts.get(f"model/{config.model.name}"), self.workdir, model
        )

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
        steps = self._folder.steps()
        if not steps:
            raise UserError(
                f"{self._folder.checkpoints_path} holds no checkpoint. Copy the whole run folder, "
                "or train it."
            )
        if not self._is_best:
            return steps[-1]
        saved = (record for record in self.history if record["step"] <= steps[-1])
        best = criterion_of(self._manifest).best(saved)
        if best is None or best["step"] not in steps:
            raise UserError(
                f"{self.workdir} has not kept its best checkpoint. Train with validation examples "
                "and --config.checkpoint.keep_best=true."
            )
        return int(best["step"])

    @functools.cached_property
    def objective(self) -> Any:
        """The trained `Objective` or `PairObjective`, with what it has learnt."""
        mesh = self._inference.mesh
        config = self._manifest.config.with_({"head.shards": mesh.shape[meshes.CLASSES]})
        manifest = dataclasses.replace(self._manifest, config=config)
        objective = learners.start_objective(manifest, self._loss.part(), mesh)
        return self._weights.restored(objective, "objective", mesh)

    @functools.cached_property
    def encoder(self) -> nnx.Module:
        """An NNX module from raw inputs to embeddings, in inference mode, for `jit` and `grad`.

        It is a copy that is tied to no device, and changing it leaves `embed` as it is.
        """
        structure, state = nnx.split(self._encoder)  # Which keeps shared weights shared.
        return nnx.merge(structure, jax.tree.map(_detached, state))

    @functools.cached_property
    def detectors(self) -> dict[str, Detector]:
        """The detectors of `config.ood.detectors`, by name.

        Give them what `embed` returns, except for `odin`, which takes the raw inputs.
        """
        folder = self._folder.detectors_path
        each = detectors.load_each(folder, lambda: (self._network, self._predictor))
        return {} if self._is_best else dict(each)

    def embed(self, x: ArrayLike) -> np.ndarray:
        """`[examples, dim]` embeddings of inputs in the training data's own shape and units.

        A run on 8-bit images also takes a list of image files, of any size.
        """
        return self._network.embed(x)

    def predict(self, x: ArrayLike) -> np.ndarray:
        """`[examples]` predicted labels, as given in `y_train`; or clusters, from pairs."""
        return self._predictor.predict(self.embed(x))

    def predict_proba(self, x: ArrayLike) -> np.ndarray:
        """`[examples, classes]` probabilities, in the order of `class_names`.

        They are the softmax of the loss's logits, at the temperature that was fitted on validation
        data.
        """
        return self._predictor.probabilities(self.embed(x))

    def export(self, path: files.PathLike) -> None:
        """Writes the network to a file that runs with only JAX and flatbuffers, on CPU, GPU or TPU.

        `jax.export.deserialize(content).call(x)` then gives what `embed` does, at any batch size.
        `x` is float32, or uint8 if the training data was, or int32 for integer ids.
        """
        exporting.export(self.encoder, self._manifest, files.any_path(path))

    def evaluate(
        self,
        data: inputs.Data | None = None,
        *,
        tree: inputs.Tree | None = None,
        ignore_columns: Sequence[str] = (),
        empty_cells: str | None = None,
    ) -> dict[str, float]:
        """Computes metrics from the checkpoint, and writes nothing.

        Args:
            data: A file, name or dict whose `x_test` and `y_test` are evaluated; all examples of a
                table. By default, the run's own validation and test examples.
            tree: A label tree to evaluate against, in place of the run's own.
            ignore_columns: Further columns of that table that are not features.
            empty_cells: "drop" or "fill", in place of the run's `data.empty_cells`.
        """
        manifest, config = self._manifest, self._manifest.config
        column_spec = ColumnSpec.given(None, None, ignore_columns, empty_cells)
        if tree is not None:
            manifest = dataclasses.replace(
                manifest, tree=inputs.load_tree(config, manifest.classes, tree)
            )
        # Pairs name the examples of the run's own data.
        if data is None or (self._supervision.finds_clusters and self._is_own(data)):
            column_spec.refuse("a run")
            dataset, chosen = self._dataset(data), evaluators.of_splits(manifest)
        else:
            dataset = inputs.load_test_split(manifest, data, self._supervision, column_spec)
            chosen = evaluators.of_splits(manifest, fitted_value("curvature", self.results))
        if config.ood.detectors and not self._is_best:
            chosen.append(Detection(stored=self._folder.detectors_path, near=config.ood.near))
        if data is None and (faces := face_inputs.evaluator(config, manifest.reader, ())):
            chosen.append(faces)
        return summary.Results(evaluate(self._context(dataset), chosen))

    def _context(self, dataset: Dataset) -> EvalContext:
        return EvalContext(dataset, self._network, self._predictor, **self._distances)

    @property
    def _distances(self) -> dict[str, Any]:
        asked = evaluators.distances(self._manifest)
        return asked | {"curvature": fitted_value(CURVATURE, self.results) or asked["curvature"]}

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
        if data is None and name and sources.is_path(name) and not files.any_path(name).exists():
            raise UserError(
                f"The run's data, {name}, has moved. Pass it as --data (in Python, data=)."
            )
        dataset = inputs.load_dataset(
            manifest.config, data, self._supervision, manifest.resize_crop, manifest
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

    @functools.cached_property
    def _inference(self) -> Inference:
        config = self._manifest.config
        mesh = meshes.make_mesh(None, math.gcd(config.head.shards, jax.device_count()))
        return self._manifest.inference(mesh)

    @functools.cached_property
    def _encoder(self) -> Encoder:
        build = functools.partial(learners.build_encoder, self._manifest, self._model.part())
        # A user's module may compute on its arrays as it is built.
        empty = build() if self._model.fingerprint else nnx.eval_shape(build)
        return self._weights.restored(empty, "encoder", self._inference.mesh)

    @property
    def _network(self) -> Network:
        return Network(self._encoder, self._inference, self._manifest.reader)

    @functools.cached_property
    def _weights(self) -> Weights:
        return Weights(self._folder.checkpoints_path, self.step)


def _detached(array: jax.Array) -> jax.Array:
    if jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
        return jax.random.wrap_key_data(_detached(jax.random.key_data(array)))
    return jnp.asarray(np.asarray(array))
