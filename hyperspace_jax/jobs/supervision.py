"""What a run learns from decides its batches, its predictions and its first evaluator."""

import math
from collections.abc import Callable
from typing import Any

from jax.sharding import Mesh

from hyperspace_jax.data.batches import Batches
from hyperspace_jax.data.dataset import Dataset
from hyperspace_jax.evaluation.evaluator import Evaluator, Predictor
from hyperspace_jax.io.outputs import OutputFolder
from hyperspace_jax.options.manifest import Manifest
from hyperspace_jax.options.table import Config
from hyperspace_jax.training.stages import Phase
from hyperspace_jax.training.state import Learner

MIN_EPOCHS = 10
BY_CLASS = ("data.test_class_fraction", "data.validation_by_class")
Lazy = Callable[[], Any]  # A stored run opens its objective only if it is needed.


class Supervision:
    name: str  # In `run.json`.
    evaluator: Evaluator
    needs_labels = True
    finds_clusters = False
    retrieves = False  # Whether its runs are evaluated by retrieval, asked or not.
    holds_out = True  # Whether training examples may be set aside for validation.
    own_files: tuple[str, ...] = ()  # Those that it adds to the run folder.

    @property
    def predicts_classes(self) -> bool:
        return not (self.finds_clusters or self.retrieves)

    def check(self, config: Config) -> None:
        """Refuses the options that would have no effect."""

    def selects_by(self, manifest: Manifest) -> str:
        """The validation metric that marks the best checkpoint."""
        raise NotImplementedError

    def completed(self, config: Config, dataset: Dataset, pairs: Any) -> Dataset:
        """With whatever else is learnt from."""
        return dataset

    def num_clusters(self, config: Config, dataset: Dataset) -> int | None:
        return None

    def phases(
        self, manifest: Manifest, dataset: Dataset, learner: Learner, mesh: Mesh
    ) -> list[Phase]:
        raise NotImplementedError

    def predictor(
        self, manifest: Manifest, objective: Lazy, mesh: Mesh, stored: OutputFolder | None
    ) -> Predictor:
        """`stored` holds what an earlier evaluation of these weights has fitted."""
        raise NotImplementedError


def steps_for(config: Config, batches: Batches, *, least: int) -> int:
    """With `epochs` unset, a small data set gets more passes, to take enough steps."""
    enough = math.ceil(batches.epochs_in(config.min_steps or least))
    return batches.steps_in(config.epochs or max(MIN_EPOCHS, enough))
