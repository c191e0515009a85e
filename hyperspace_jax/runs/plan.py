"""A run as objects: its data, its parts and its settings. It builds what is trained."""

import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from flax import nnx
from jax.sharding import Mesh

from hyperspace_jax.clustering.assignment import check_count
from hyperspace_jax.data.augmenting import Augmentation
from hyperspace_jax.data.batches import Shuffle
from hyperspace_jax.data.dataset import Dataset
from hyperspace_jax.data.images import Images
from hyperspace_jax.distributed import programs
from hyperspace_jax.errors import UserError
from hyperspace_jax.models import weight_files
from hyperspace_jax.models.encoder import Encoder
from hyperspace_jax.models.spec import EncoderSpec
from hyperspace_jax.models.task import Task
from hyperspace_jax.objectives import Decoder, heads, registry
from hyperspace_jax.objectives.pair_protocol import assigns_clusters
from hyperspace_jax.objectives.regularizers import Regularizers
from hyperspace_jax.objectives.supervision import Supervision
from hyperspace_jax.optim.spec import OptimizerSpec
from hyperspace_jax.registry import Choice
from hyperspace_jax.runs.settings import Settings
from hyperspace_jax.training.state import Learner, arrays_of, with_state

_MIN_EPOCHS = 10
_MIN_STEPS, _MIN_STEPS_ON_PAIRS = 800, 2000
_SCALING_IMAGES = 1024


@dataclasses.dataclass(frozen=True, kw_only=True)
class Plan:
    dataset: Dataset
    model: EncoderSpec
    loss: Choice
    regularizers: tuple[Choice, ...]
    augmentation: Augmentation
    optimizer: OptimizerSpec
    evaluators: Mapping[str, Choice]  # By spec, or else by name.
    settings: Settings

    @property
    def supervision(self) -> Supervision:
        pairs = self.dataset.pairs
        return Supervision.of(self.loss, has_pairs=bool(pairs and pairs.are_given))

    @functools.cached_property
    def task(self) -> Task:
        dataset, settings = self.dataset, self.settings
        hidden, counts = dict(self.model.network.options).get("hidden"), np.zeros(0, int)
        # Only these read them, and there may be millions.
        are_read = self.learns_with_own_code or settings.class_weighting != "none"
        if are_read and dataset.train.is_labelled:
            counts = np.bincount(dataset.train.labels, minlength=len(dataset.classes))
        return Task(
            class_names=dataset.classes.names,
            embedding_dim=self.model.embedding_dim,
            input_shape=dataset.input_shape,
            tree=dataset.tree,
            num_clusters=self._num_clusters() if self.supervision.finds_clusters else None,
            compute_dtype=settings.compute_dtype,
            counts=tuple(counts.tolist()),
            hidden=hidden if isinstance(hidden, tuple) else (),
            class_shards=settings.shards,
            ball=settings.ball,
        )

    @property
    def learns_with_own_code(self) -> bool:
        """Whether the model, the loss or a regulariser is a user's."""
        return any(part.is_users for part in (self.model.network, self.loss, *self.regularizers))

    @property
    def block_size(self) -> int:
        """The examples that the network sees at once."""
        return self.settings.batch_size // self.settings.microbatches

    @property
    def examples_per_pair(self) -> int:
        """By default, enough for an epoch of the pairs to show every example."""
        assert self.dataset.pairs is not None
        every = -(-len(self.dataset.train) // len(self.dataset.pairs.train))
        return self.settings.examples_per_pair or every

    @property
    def steps(self) -> int:
        """The steps after any pretraining. With no `epochs`, a small data set gets more passes."""
        settings, size, least = self.settings, len(self.dataset.train), _MIN_STEPS
        if self.supervision.finds_clusters and self.dataset.pairs:
            passes = _MIN_EPOCHS * size // (settings.batch_size * self.examples_per_pair)
            size, least = len(self.dataset.pairs.train), max(_MIN_STEPS_ON_PAIRS, passes)
        order = Shuffle(size, batch_size=settings.batch_size, seed=())
        enough = math.ceil(order.epochs_in(settings.min_steps or least))
        return order.steps_in(
            max(_MIN_EPOCHS, enough) if settings.epochs is None else settings.epochs
        )

    @property
    def selection_metric(self) -> str:
        """The validation metric for early stopping and the best checkpoint."""
        if self.settings.selection_metric:
            return self.settings.selection_metric
        if self.supervision.finds_clusters:
            return "val/loss/pairs"
        return "val/accuracy" if self.validates_by_accuracy else "val/map@r"

    @property
    def validates_by_accuracy(self) -> bool:
        is_known = not self.dataset.has_unseen_classes(self.dataset.val)
        return self.supervision.predicts_classes and is_known

    def key(self, purpose: str) -> jax.Array:
        """Separate streams, so that runs with other losses start from the same network."""
        stream = ("encoder", "objective", "steps", "regularizers").index(purpose)
        return jax.random.fold_in(jax.random.key(self.settings.seed), stream)

    def learner(self, mesh: Mesh) -> Learner:
        """The encoder, the objective and the regularisers, with their initial weights."""
        objective = placed_objective(self._objective, self.key("objective"), mesh, self.task)
        return Learner(self.untrained_encoder(), objective, self._regularizers())

    def untrained_encoder(self) -> Encoder:
        """With its initial weights, apart from those of any earlier run."""
        return self._started(self._encoder())

    def learner_shapes(self, *, even_users: bool = False) -> Learner:
        """The learner with shapes for arrays. A user's part is built, as it may need values."""

        def like(build: Any, *parts: Choice) -> Any:
            is_built = any(part.is_users for part in parts) and not even_users
            return build() if is_built else nnx.eval_shape(build)

        return Learner(
            like(self._encoder, self.model.network),
            like(lambda: self._objective(self.key("objective")), self.loss),
            like(self._regularizers, *self.regularizers),
        )

    def _encoder(self) -> Encoder:
        return self.model.build(self.task, self.key("encoder"))

    def _started(self, encoder: Encoder) -> Encoder:
        """Loads the encoder's pretrained weights, or else scales it to the training inputs."""
        model, inputs = self.model, self.dataset.train.inputs
        if self.settings.init_from:  # That run brings both.
            return encoder
        if model.pretrained:
            encoder.start_from(weight_files.find(model.pretrained), model.network.name)
            return encoder
        few = np.asarray(inputs.spread(_SCALING_IMAGES) if isinstance(inputs, Images) else inputs)
        if model.from_inputs:
            encoder.start_from_inputs(few)
        else:
            encoder.standardize_to(few, model.standardize)
        encoder.std[...] /= model.input_scale
        return encoder

    def _objective(self, key: jax.Array) -> Any:
        objective = registry.build(self.loss, self.task, rngs := nnx.Rngs(key))
        on_pairs, pretraining = self.supervision.finds_clusters, self.settings.pretraining
        if on_pairs and pretraining.is_on(objective) and not hasattr(objective, "decoder"):
            objective.decoder = Decoder(self.task, rngs)
        return objective

    def _regularizers(self) -> Regularizers:
        return Regularizers(self.regularizers, self.task, nnx.Rngs(self.key("regularizers")))

    def _num_clusters(self) -> int | None:
        """K, if it is given, or if the loss needs it and the pairs come from that many classes."""
        count, train = self.settings.clusters.count, self.dataset.train
        if count is not None:
            check_count(count, len(train), "clusters.count (K)")
        if count is not None or not assigns_clusters(self.loss.part):
            return count
        if self.supervision is Supervision.GIVEN_PAIRS:
            raise UserError(
                f"{self.loss.name} cannot infer the number of clusters. Set clusters.count (with "
                "`hyperspace cluster`, --clusters), or use sphere_pair."
            )
        return len(np.unique(train.labels))


def placed_objective(build: Any, key: jax.Array, mesh: Mesh, task: Task) -> Any:
    """`build(key)`. Sharded weights are made where they are to lie, as no device could hold all."""
    if task.class_shards == 1:
        return build(key)
    shapes = nnx.eval_shape(build, key)
    shardings = heads.layout(arrays_of(shapes), heads.names_in(shapes), mesh)
    make = jax.jit(lambda key: arrays_of(build(key)), out_shardings=shardings)
    make = programs.reused(make, (programs.identity_by_text(make, key), mesh))
    return with_state(nnx.graphdef(shapes), *make(key))
