"""Denoising pretraining of an autoencoder: layer by layer if asked, and then whole."""

import functools

import jax
import jax.numpy as jnp
from flax import nnx

from hyperspace_jax.data.batches import ShuffledBatches
from hyperspace_jax.data.dataset import Split
from hyperspace_jax.errors import UserError
from hyperspace_jax.jobs.learner import pretraining_steps
from hyperspace_jax.models.mlp import MLP
from hyperspace_jax.options.table import Config
from hyperspace_jax.training.stages import Phase
from hyperspace_jax.training.state import Learner
from hyperspace_jax.training.step import Metrics

Fed = dict[str, jax.Array]


def phases(config: Config, learner: Learner, train: Split) -> list[Phase]:
    whole, each = pretraining_steps(config, learner.objective)
    corruption = config.pretrain.corruption
    if not whole and not each:
        config.refuse_unless_default(["pretrain.corruption"], "pretrain.steps is 0.")
    if each and not isinstance(learner.encoder.backbone, MLP):
        raise UserError("pretrain.layerwise_steps needs model.name=mlp. Use pretrain.steps alone.")
    if each and config.model.input_size:
        raise UserError("pretrain.layerwise_steps cannot follow model.input_size. Leave one out.")
    depths = range(len(dict(config.model.options)["hidden"]) + 1) if each else ()
    work = [(functools.partial(_layer_loss, depth, corruption), each) for depth in depths]
    work += [(functools.partial(_whole_loss, corruption), whole)] if whole else []
    batches = ShuffledBatches(train, batch_size=config.batch_size, seed=config.seed)
    return [
        Phase(
            loss=loss,
            batches=batches,
            steps=steps,
            decays=number > len(depths),
            marks={"pretraining": number},
        )
        for number, (loss, steps) in enumerate(work, start=1)
    ]


def _whole_loss(
    corruption: float, learner: Learner, fed: Fed, key: jax.Array, step: jax.Array
) -> tuple[jax.Array, Metrics]:
    corruption_key, model_key = jax.random.split(key)
    clean = learner.encoder.standardized(fed["inputs"])
    codes = learner.encoder.encode(_corrupted(corruption_key, clean, corruption), model_key)
    return learner.objective.decoder.error(codes, jax.lax.collapse(clean, 1)), {}


def _layer_loss(
    depth: int, corruption: float, learner: Learner, fed: Fed, key: jax.Array, step: jax.Array
) -> tuple[jax.Array, Metrics]:
    """One layer and its mirror image learn to restore what the layers below them give."""
    encoder, decoder = learner.encoder, learner.objective.decoder
    layers = [*encoder.backbone.hidden, encoder.backbone.output]
    mirror = [*decoder.hidden, decoder.output][-1 - depth]
    clean = jax.lax.collapse(encoder.standardized(fed["inputs"]), 1)
    for layer in layers[:depth]:
        clean = jax.lax.stop_gradient(nnx.relu(layer(clean)))
    code = layers[depth](_corrupted(key, clean, corruption))
    restored = mirror(encoder.finished(code) if depth == len(layers) - 1 else nnx.relu(code))
    return jnp.mean(((nnx.relu(restored) if depth else restored) - clean) ** 2), {}


def _corrupted(key: jax.Array, values: jax.Array, fraction: float) -> jax.Array:
    return jnp.where(jax.random.bernoulli(key, fraction, values.shape), 0, values / (1 - fraction))
