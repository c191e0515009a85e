"""Builds the network, the objective and the regularisers that a config describes."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.sharding import Mesh

from hyperspace_jax.data.images import Images
from hyperspace_jax.distributed import programs
from hyperspace_jax.jobs import image_inputs
from hyperspace_jax.models.adapter import Adapter
from hyperspace_jax.models.encoder import Encoder, Preprocessing
from hyperspace_jax.models.freezing import freeze
from hyperspace_jax.models.layers import Block
from hyperspace_jax.models.registry import MODELS
from hyperspace_jax.objectives import Decoder, PairObjective, heads, registry
from hyperspace_jax.objectives.regularizers import REGULARIZERS, Regularizers
from hyperspace_jax.options.manifest import Manifest
from hyperspace_jax.options.table import Config
from hyperspace_jax.training.state import arrays_of, with_state

_PRETRAINING_STEPS = 2000
_SCALING_IMAGES = 1024


def random_key(config: Config, purpose: str) -> jax.Array:
    """Separate streams, so that runs with other losses start from the same network."""
    stream = ("encoder", "objective", "steps", "regularizers").index(purpose)
    return jax.random.fold_in(jax.random.key(config.seed), stream)


def build_encoder(manifest: Manifest, model: Callable[..., Any]) -> Encoder:
    config, task = manifest.config, manifest.task
    is_pretrained = config.model.pretrained is not None
    preprocessing = Preprocessing(task.input_shape, config.model.input_size, is_pretrained)
    resized = dataclasses.replace(task, input_shape=preprocessing.shape)
    rngs = nnx.Rngs(random_key(config, "encoder"))
    backbone = layers = model(resized, rngs, **dict(config.model.options))
    if model is not MODELS.built_in.get(config.model.name):
        example = jnp.zeros(
            (2, *resized.input_shape), jnp.int32 if manifest.integers else jnp.float32
        )
        backbone = Adapter(backbone, config.model.name, example, task.embedding_dim, rngs)
        layers = backbone.module
        jax.eval_shape(lambda inputs: backbone(inputs, None), example)  # Training may never infer.
    freeze(layers, config.model.frozen)
    repeated = [part for _, part in nnx.iter_modules(backbone) if isinstance(part, Block)]
    if not repeated:
        config.refuse_unless_default(["model.rematerialize"], "the model has no blocks.")
    for block in repeated:
        block.rematerializes = config.model.rematerialize
    output = config.model.output_scale, config.model.output_relu, manifest.on_sphere
    return Encoder(backbone, task.input_shape, *output, preprocessing, manifest.integers)


def start_encoder(manifest: Manifest, inputs: np.ndarray) -> Encoder:
    """With its pretrained weights, or else scaled to the training inputs."""
    config = manifest.config
    encoder = build_encoder(manifest, config.model.chosen().part)
    if weights := image_inputs.weights_of(config):
        encoder.start_from(weights, config.model.name)
    elif not config.init_from:
        few = inputs.spread(_SCALING_IMAGES) if isinstance(inputs, Images) else inputs
        encoder.standardize_to(np.asarray(few), config.data.standardize)
    return encoder


def build_objective(manifest: Manifest, loss: registry.Loss, key: jax.Array) -> Any:
    config, task = manifest.config, manifest.task
    rngs = nnx.Rngs(key)
    objective = registry.build(loss, task, rngs, dict(config.loss.options))
    is_pretrained = registry.takes_pairs(loss) and any(pretraining_steps(config, objective))
    if is_pretrained and not hasattr(objective, "decoder"):
        objective.decoder = Decoder(task, rngs)
    return objective


def start_objective(manifest: Manifest, loss: registry.Loss, mesh: Mesh) -> Any:
    """Sharded class weights are made where they are to lie, since no one device could hold them."""
    build = functools.partial(build_objective, manifest, loss)
    key = random_key(manifest.config, "objective")
    if manifest.config.head.shards == 1:
        return build(key)
    shapes = nnx.eval_shape(build, key)
    shardings = heads.layout(arrays_of(shapes), heads.names_in(shapes), mesh)
    make = jax.jit(lambda key: arrays_of(build(key)), out_shardings=shardings)
    make = programs.reused(make, (programs.identity_by_text(make, key), mesh))
    return with_state(nnx.graphdef(shapes), *make(key))


def build_regularizers(manifest: Manifest) -> Regularizers:
    config = manifest.config
    chosen = [*config.tree_loss.chosen()(), *map(REGULARIZERS.choose, config.regularizers)]
    return Regularizers(chosen, manifest.task, nnx.Rngs(random_key(config, "regularizers")))


def pretraining_steps(config: Config, objective: PairObjective) -> tuple[int, int]:
    """Those of the whole autoencoder, and those of each layer."""
    whole = config.pretrain.steps
    if whole is None:
        whole = _PRETRAINING_STEPS * objective.needs_pretraining
    return whole, config.pretrain.layerwise_steps
