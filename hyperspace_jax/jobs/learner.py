"""Builds the network and the objective that a config describes, and applies them to examples."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.sharding import Mesh

from hyperspace_jax import metrics
from hyperspace_jax.clustering.assignment import sample
from hyperspace_jax.config import options
from hyperspace_jax.data.dataset import Split
from hyperspace_jax.data.images import Images
from hyperspace_jax.distributed import memory, meshes
from hyperspace_jax.evaluation import blocks, classification, confidence
from hyperspace_jax.jobs import image_inputs
from hyperspace_jax.models.encoder import Encoder, Preprocessing
from hyperspace_jax.models.freezing import freeze
from hyperspace_jax.models.layers import Block
from hyperspace_jax.objectives import Decoder, Objective, PairObjective, heads, registry
from hyperspace_jax.runs.folder import Manifest
from hyperspace_jax.training import programs, step

_PRETRAINING_STEPS = 2000
_SCALING_IMAGES = 1024
_LOGIT_VALUES = 2**23


class Learner(nnx.Module):
    """Everything that is trained. Checkpoints name their arrays after these attributes."""

    def __init__(self, encoder: Encoder, objective: Any) -> None:
        self.encoder = encoder
        self.objective = objective  # An `Objective` or a `PairObjective`.


def random_key(settings: options.Settings, purpose: str) -> jax.Array:
    """Separate streams, so that runs with other losses start from the same network."""
    stream = ("encoder", "objective", "steps").index(purpose)
    return jax.random.fold_in(jax.random.key(settings["seed"]), stream)


def build_encoder(manifest: Manifest) -> Encoder:
    settings, task = manifest.settings, manifest.task
    is_pretrained = settings["model.pretrained"] is not None
    preprocessing = Preprocessing(task.input_shape, settings["model.input_size"], is_pretrained)
    backbone = options.chosen(settings, "model")(
        preprocessing.shape,
        task.embedding_dim,
        jnp.dtype(settings["compute_dtype"]),
        nnx.Rngs(random_key(settings, "encoder")),
    )
    freeze(backbone, settings["model.frozen"])
    repeated = [part for _, part in nnx.iter_modules(backbone) if isinstance(part, Block)]
    if not repeated:
        options.refuse_unless_default(settings, ["model.rematerialize"], "the model has no blocks.")
    for block in repeated:
        block.rematerializes = settings["model.rematerialize"]
    output = settings["model.output_scale"], settings["model.output_relu"], manifest.on_sphere
    return Encoder(backbone, task.input_shape, *output, preprocessing)


def start_encoder(manifest: Manifest, inputs: np.ndarray) -> Encoder:
    """With its pretrained weights, or else scaled to the training inputs."""
    settings, encoder = manifest.settings, build_encoder(manifest)
    if weights := image_inputs.weights_of(settings):
        encoder.start_from(weights, settings["model.name"])
    else:
        rows = inputs.spread(_SCALING_IMAGES) if isinstance(inputs, Images) else inputs
        encoder.standardize_to(np.asarray(rows), settings["data.standardize"])
    return encoder


def build_objective(manifest: Manifest, loss: registry.Loss, key: jax.Array) -> Any:
    settings, task = manifest.settings, manifest.task
    rngs = nnx.Rngs(key)
    objective = registry.build(loss, task, rngs, options.own_options(settings, "loss"))
    is_pretrained = manifest.learns_from_pairs and any(pretraining_steps(settings, objective))
    if is_pretrained and not hasattr(objective, "decoder"):
        objective.decoder = Decoder(task, rngs)
    return objective


def start_objective(manifest: Manifest, loss: registry.Loss, mesh: Mesh) -> Any:
    """Sharded class weights are made where they are to lie, since no one device could hold them."""
    build = functools.partial(build_objective, manifest, loss)
    key = random_key(manifest.settings, "objective")
    if manifest.settings["head.shards"] == 1:
        return build(key)
    shapes = nnx.eval_shape(build, key)
    shardings = heads.layout(step.arrays_of(shapes), heads.names_in(shapes), mesh)
    make = jax.jit(lambda key: step.arrays_of(build(key)), out_shardings=shardings)
    make = programs.reused(make, (programs.identity_by_text(make, key), mesh))
    return step.with_state(nnx.graphdef(shapes), *make(key))


def pretraining_steps(settings: options.Settings, objective: PairObjective) -> tuple[int, int]:
    """Those of the whole autoencoder, and those of each layer."""
    whole = settings["pretrain.steps"]
    if whole is None:
        whole = _PRETRAINING_STEPS * objective.needs_pretraining
    return whole, settings["pretrain.layerwise_steps"]


@dataclasses.dataclass(frozen=True)
class Inference:
    """Runs trained modules over examples on the host, in blocks that are spread over a mesh."""

    mesh: Mesh
    block_rows: int
    classes: int = 1

    @classmethod
    def of(cls, manifest: Manifest, mesh: Mesh) -> Self:
        settings = manifest.settings
        return cls(mesh, settings["batch_size"] // settings["microbatches"], len(manifest.classes))

    @property
    def rows_beside_classes(self) -> int:
        """Those of a block in which each example has a score for every class."""
        per_device = max(memory.block_values() // max(self.classes, 1), 1)
        return min(self.block_rows, per_device * self.mesh.size)

    def embed(self, encoder: Encoder, inputs: np.ndarray) -> np.ndarray:
        return self.map(Encoder.__call__, encoder, inputs)

    def predict(self, objective: Objective, embeddings: np.ndarray) -> dict[str, np.ndarray]:
        return self.map(classification.predictions, objective, embeddings)

    def predictions(
        self, objective: Objective, embeddings: np.ndarray, temperature: float
    ) -> confidence.Predictions:
        scale = np.float32(temperature)
        return confidence.Predictions(*self.map(confidence.predict, objective, embeddings, scale))

    def temperature(self, objective: Objective, split: Split, classes: int) -> float | None:
        """Fitted on a sample of embedded examples, whose logits the host must hold."""
        if classes > heads.MOST_GATHERED:
            return None
        rows = split.take(sample(len(split), max(_LOGIT_VALUES // classes, 256), seed=0))
        few = dataclasses.replace(self, block_rows=min(self.block_rows, 256))
        return metrics.fit_temperature(
            few.map(confidence.logits_of, objective, rows.inputs), rows.labels
        )

    def figures(self, objective: Objective, split: Split) -> dict[str, float]:
        """The objective's own metrics, on a split whose inputs are embeddings."""
        found = self.map(classification.outcomes, objective, (split.inputs, split.labels))
        return classification.metrics(found, split.labels)

    def map(
        self, function: Callable[..., Any], module: nnx.Module, rows: Any, *rest: Any, **static: Any
    ) -> Any:
        """`function(module, rows, *rest, **static)`, where `rows` may be a tuple of arrays."""
        size = self.block_rows if isinstance(module, Encoder) else self.rows_beside_classes
        spread = (
            meshes.by_example if isinstance(module, Encoder | Learner) else meshes.beside_classes
        )
        return blocks.map_rows(
            function, module, rows, *rest, block_rows=size, sharding=spread(self.mesh), **static
        )
