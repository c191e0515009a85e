"""Training from pairs: embed both ends and some further examples, and ask the objective."""

import dataclasses
import warnings
from typing import Any, cast

import jax
import numpy as np
from jax.sharding import Mesh

from hyperspace_jax.clustering.assignment import check_count, sample
from hyperspace_jax.data.batches import PairBatches
from hyperspace_jax.data.dataset import Dataset
from hyperspace_jax.data.pairs import Pairs
from hyperspace_jax.errors import UserError
from hyperspace_jax.evaluation.clusters import Clustering
from hyperspace_jax.evaluation.partitions import Clusterer
from hyperspace_jax.io.outputs import CLUSTER_OUTPUTS, OutputFolder
from hyperspace_jax.jobs import pair_inputs, pretraining
from hyperspace_jax.jobs.augmenting import Augmenter, make_augmenter
from hyperspace_jax.jobs.supervision import BY_CLASS, MIN_EPOCHS, Lazy, Supervision, steps_for
from hyperspace_jax.objectives import Batch, PairObjective
from hyperspace_jax.objectives.pair_protocol import assigns_clusters
from hyperspace_jax.options.manifest import Manifest
from hyperspace_jax.options.table import Config
from hyperspace_jax.training.stages import Phase
from hyperspace_jax.training.state import Learner
from hyperspace_jax.training.step import LossFunction, Metrics
from hyperspace_jax.training.validation import Validation

_MIN_STEPS = 2000
_START_SAMPLE = 10_000
_SAMPLING = ("pairs.count", "pairs.extra_unlinked", "pairs.flip_fraction")


class FromPairs(Supervision):
    evaluator, needs_labels, finds_clusters = Clustering(), False, True
    own_files = CLUSTER_OUTPUTS

    def __init__(self, *, are_given: bool) -> None:
        self.name = "given_pairs" if are_given else "sampled_pairs"
        self.are_given, self.holds_out = are_given, not are_given

    def check(self, config: Config) -> None:
        loss, refuse = f'the loss "{config.loss.name}"', config.refuse_unless_default
        refuse(["tree_loss.name"], f"{loss} learns from pairs, and the tree terms need labels.")
        refuse(["evaluation.kmeans"], f"{loss} learns from pairs, and its clusters are evaluated.")
        refuse(["sampler.per_class", *BY_CLASS], f"{loss} learns from pairs, not from classes.")
        if config.loss.chosen().part.on_sphere:
            refuse(["model.output_scale"], f"{loss} scales embeddings to length 1.")
        if self.are_given:
            reason = "the pairs are given, and may name any training example. Leave the option out."
            refuse((*_SAMPLING, "data.validation_fraction", "data.ood_classes"), reason)

    def selects_by(self, manifest: Manifest) -> str:
        return "val/loss/pairs"

    def completed(self, config: Config, dataset: Dataset, pairs: Any) -> Dataset:
        if not dataset.train.is_labelled:
            config.refuse_unless_default(
                ["evaluation.probes", "evaluation.retrieval"], "the data has no labels."
            )
        return dataclasses.replace(dataset, pairs=pair_inputs.load(config, dataset, pairs))

    def num_clusters(self, config: Config, dataset: Dataset) -> int | None:
        """K, if it is given, or if the loss needs it and the pairs come from that many classes."""
        name, count, loss = config.loss.name, config.clusters.count, config.loss.chosen().part
        if count is not None:
            check_count(count, len(dataset.train), "clusters.count (K)")
        if count is not None or not loss.on_sphere:
            reason = "K is not read from the PCA curve here."
            config.refuse_unless_default(["clusters.tail_fraction"], reason)
        if config.clusters.method != "kmeans":
            config.refuse_unless_default(["clusters.starts"], "clusters.method is not kmeans.")
        if not assigns_clusters(loss):
            return count
        config.refuse_unless_default(
            ["clusters.method", "clusters.starts"], f"{name} assigns examples itself."
        )
        if count is None and self.are_given:
            raise UserError(
                f"{name} cannot infer the number of clusters. Set clusters.count (with `hyperspace "
                "cluster`, --clusters), or use sphere_pair."
            )
        return count or len(np.unique(dataset.train.labels))

    def phases(
        self, manifest: Manifest, dataset: Dataset, learner: Learner, mesh: Mesh
    ) -> list[Phase]:
        assert dataset.pairs is not None
        # Pairs reach examples in any order, so those are held in memory.
        train = dataclasses.replace(dataset.train, inputs=np.asarray(dataset.train.inputs))
        config, inputs, count = manifest.config, train.inputs, manifest.num_clusters
        pairs, held_out, seed = dataset.pairs.train, dataset.pairs.held_out, config.seed
        if manifest.integers and hasattr(learner.objective, "decoder"):
            raise UserError(
                "The inputs are integers, which no decoder can reconstruct. Use sphere_pair with "
                "loss.reconstruction_weight=0 and no pretraining, or give real numbers."
            )
        if count and (advice := learner.objective.advice(count)):
            warnings.warn(advice, stacklevel=2)
        size, each = (
            config.batch_size,
            config.pairs.examples_per_pair or -(-len(inputs) // len(pairs)),
        )
        batches = PairBatches(inputs, pairs, batch_size=size, examples_per_pair=each, seed=seed)
        least = max(_MIN_STEPS, MIN_EPOCHS * len(inputs) // (size * each))

        def begin(learner: Learner) -> None:
            few = inputs[sample(len(inputs), max(_START_SAMPLE, count or 0), seed)]
            learner.objective.start(manifest.inference(mesh).embed(learner.encoder, few), seed)

        main = Phase(
            loss=_make_loss(
                config.loss.name, count, make_augmenter(config, learner.encoder, inputs)
            ),
            batches=batches,
            steps=steps_for(config, batches, least=least),
            begin=None if type(learner.objective).start is PairObjective.start else begin,
            is_validated=True,
            validation=_validation(inputs, held_out) if len(held_out) else None,
        )
        return [*pretraining.phases(config, learner, train), main]

    def predictor(
        self, manifest: Manifest, objective: Lazy, mesh: Mesh, stored: OutputFolder | None
    ) -> Clusterer:
        return Clusterer(
            objective=objective,
            inference=manifest.inference(mesh),
            source=stored.clusters_path if stored else None,
            count=manifest.num_clusters,
            by_angle=manifest.on_sphere,
            method=manifest.config.clusters.method,
            starts=manifest.config.clusters.starts,
            tail_fraction=manifest.config.clusters.tail_fraction,
            seed=manifest.config.seed,
        )


def _make_loss(name: str, num_clusters: int | None, augment: Augmenter) -> LossFunction:
    def loss(
        learner: Learner, batch: dict[str, jax.Array], key: jax.Array, step: jax.Array
    ) -> tuple[jax.Array, Metrics]:
        augment_key, model_key, loss_key = jax.random.split(key, 3)
        inputs, objective = batch["inputs"], learner.objective
        augmented = augment(augment_key, _ungrouped(inputs))
        flat = learner.encoder(augmented, model_key)
        embeddings = flat.reshape(*inputs.shape[:2], -1)
        targets = jax.lax.collapse(learner.encoder.standardized(_ungrouped(inputs[:, 2:])), 1)
        on_pairs = objective.pair_loss(embeddings[:, 0], embeddings[:, 1], batch["linked"])
        on_examples = objective.example_loss(_ungrouped(embeddings[:, 2:]), targets, loss_key)
        _check_shape(name, "pair_loss", on_pairs, (len(inputs),))
        _check_shape(name, "example_loss", on_examples, ())
        if assigns_clusters(type(objective)):
            scores = jax.eval_shape(objective.scores, flat)
            _check_shape(name, "scores", scores, (len(flat), num_clusters))
        drawn = Batch(
            embeddings=_ungrouped(embeddings[:, 2:]),
            labels=cast(Any, None),
            inputs=_ungrouped(augmented.reshape(inputs.shape)[:, 2:]),
            key=loss_key,
            step=step,
        )
        total, logged = learner.regularizers.added_to(on_pairs.mean() + on_examples, drawn)
        return total, {"loss/pairs": on_pairs.mean(), **logged}

    return loss


def _ungrouped(grouped: jax.Array) -> jax.Array:
    return jax.lax.collapse(grouped, 0, 2)


def _check_shape(name: str, method: str, value: object, shape: tuple[int | None, ...]) -> None:
    """Runs while the step is traced, so a faulty plug-in fails before training."""
    if getattr(value, "shape", None) != shape:
        found = f"shape {value.shape}" if hasattr(value, "shape") else repr(value)
        raise UserError(f'{method} of the loss "{name}" returned {found}. Return shape {shape}.')


def _validation(inputs: np.ndarray, pairs: Pairs) -> Validation:
    examples = inputs[pairs.rows], pairs.linked
    return Validation(_pair_losses, examples, lambda found: {"val/loss/pairs": float(found.mean())})


def _pair_losses(learner: Learner, block: Any, mesh: Mesh) -> jax.Array:
    inputs, linked = block
    ends = learner.encoder(_ungrouped(inputs)).reshape(len(inputs), 2, -1)
    return learner.objective.pair_loss(ends[:, 0], ends[:, 1], linked)
