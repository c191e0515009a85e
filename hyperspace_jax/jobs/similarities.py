"""Training with a loss that only compares examples, and so predicts no classes."""

import warnings

from jax.sharding import Mesh

from hyperspace_jax.data.dataset import Dataset
from hyperspace_jax.errors import UserError
from hyperspace_jax.evaluation.classification import Embedder
from hyperspace_jax.io.outputs import OutputFolder
from hyperspace_jax.jobs import sampling
from hyperspace_jax.jobs.supervised import FromLabels
from hyperspace_jax.jobs.supervision import Lazy
from hyperspace_jax.models.registry import MODELS
from hyperspace_jax.objectives.pairwise import Pairwise
from hyperspace_jax.options.manifest import Manifest
from hyperspace_jax.options.table import Config
from hyperspace_jax.training.stages import Phase
from hyperspace_jax.training.state import Learner


class FromSimilarities(FromLabels):
    retrieves = True

    def __init__(self, *, needs_labels: bool) -> None:
        """A loss that needs no labels learns from views of each example where there are none."""
        self.name = "similarities" if needs_labels else "similarities_or_views"
        self.needs_labels = needs_labels

    def phases(
        self, manifest: Manifest, dataset: Dataset, learner: Learner, mesh: Mesh
    ) -> list[Phase]:
        objective, config = learner.objective, manifest.config
        if isinstance(objective, Pairwise) and objective.views == 1:
            sampling.check_pairs(config, dataset.train, has_memory=bool(objective.memory))
        elif isinstance(objective, Pairwise):
            _check_views(config)
        return super().phases(manifest, dataset, learner, mesh)

    def predictor(
        self, manifest: Manifest, objective: Lazy, mesh: Mesh, stored: OutputFolder | None
    ) -> Embedder:
        return Embedder(objective, manifest.config.loss.name)


def _check_views(config: Config) -> None:
    learns = f'the loss "{config.loss.name}" learns from two views of each example'
    config.refuse_unless_default(["sampler.per_class"], f"{learns}. Set it to none.")
    if config.batch_size // config.microbatches < 2:
        raise UserError(f"A batch has no negatives, since {learns}. Raise batch_size.")
    has_dropout = dict(config.model.options).get("dropout") or MODELS.is_users(config.model.name)
    if config.augment == Config().augment and not has_dropout:
        raise UserError(
            f"Here {learns}, but nothing makes them differ. Set an option of augment, such as "
            "augment.noise=0.3."
        )
    if dict(config.loss.options)["use_labels"]:
        warnings.warn(f"The data has no labels, so {learns}.", stacklevel=2)
