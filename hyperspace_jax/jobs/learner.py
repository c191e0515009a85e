"""Builds the network and the objective that a config describes."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np
from flax import nnx
from jax.sharding import Mesh

from hyperspace_jax.config.manifest import Manifest
from hyperspace_jax.config.table import Config
from hyperspace_jax.data.images import Images
from hyperspace_jax.jobs import image_inputs
from hyperspace_jax.models.encoder import Encoder, Preprocessing
from hyperspace_jax.models.freezing import freeze
from hyperspace_jax.models.layers import Block
from hyperspace_jax.objectives import Decoder, PairObjective, heads, registry
from hyperspace_jax.training import programs
from hyperspace_jax.training.state import arrays_of, with_state

_PRETRAINING_STEPS = 2000
_SCALING_IMAGES = 1024


def random_key(config: Config, purpose: str) -> jax.Array:
    """Separate streams, so that runs with other losses start from the same network."""
    stream = ("encoder", "objective", "steps").index(purpose)
    return jax.random.fold_in(jax.random.key(config.seed), stream)


def build_encoder(manifest: Manifest) -> Encoder:
    config, task = manifest.config, manifest.task
    is_pretrained = config.model.pretrained is not None
    preprocessing = Preprocessing(task.input_shape, config.model.input_size, is_pretrained)
    resized = dataclasses.replace(task, input_shape=preprocessing.shape)
    backbone = config.model.chosen()(resized, nnx.Rngs(random_key(config, "encoder")))
    freeze(backbone, config.model.frozen)
    repeated = [part for _, part in nnx.iter_modules(backbone) if isinstance(part, Block)]
    if not repeated:
        config.refuse_unless_default(["model.rematerialize"], "the model has no blocks.")
    for block in repeated:
        block.rematerializes = config.model.rematerialize
    output = config.model.output_scale, config.model.output_relu, manifest.on_sphere
    return Encoder(backbone, task.input_shape, *output, preprocessing)


def start_encoder(manifest: Manifest, inputs: np.ndarray) -> Encoder:
    """With its pretrained weights, or else scaled to the training inputs."""
    config, encoder = manifest.config, build_encoder(manifest)
    if weights := image_inputs.weights_of(config):
        encoder.start_from(weights, config.model.name)
    else:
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


def pretraining_steps(config: Config, objective: PairObjective) -> tuple[int, int]:
    """Those of the whole autoencoder, and those of each layer."""
    whole = config.pretrain.steps
    if whole is None:
        whole = _PRETRAINING_STEPS * objective.needs_pretraining
    return whole, config.pretrain.layerwise_steps
