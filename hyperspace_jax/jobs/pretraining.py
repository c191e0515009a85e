"""Denoising pretraining of an autoencoder: layer by layer if asked, and then whole."""

import functools

import jax
import jax.numpy as jnp
from flax import nnx

from hyperspace_jax.config import options
from hyperspace_jax.data.batches import ShuffledBatches
from hyperspace_jax.data.dataset import Split
from hyperspace_jax.errors import UserError
from hyperspace_jax.jobs.learner import Learner, pretraining_steps
from hyperspace_jax.training.phase import Phase
from hyperspace_jax.training.step import Metrics

Rows = dict[str, jax.Array]


def phases(settings: options.Settings, learner: Learner, train: Split) -> list[Phase]:
    whole, each = pretraining_steps(settings, learner.objective)
    corruption = settings["pretrain.corruption"]
    if not whole and not each:
        options.refuse_unless_default(settings, ["pretrain.corruption"], "pretrain.steps is 0.")
    if each and settings["model.name"] != "mlp":
        raise UserError("pretrain.layerwise_steps needs model.name=mlp. Use pretrain.steps alone.")
    if each and settings["model.input_size"]:
        raise UserError("pretrain.layerwise_steps cannot follow model.input_size. Leave one out.")
    depths = range(len(settings["model.hidden"]) + 1) if each else ()
    work = [(functools.partial(_layer_loss, depth, corruption), each) for depth in depths]
    work += [(functools.partial(_whole_loss, corruption), whole)] if whole else []
    batches = ShuffledBatches(train, batch_size=settings["batch_size"], seed=settings["seed"])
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
    corruption: float, learner: Learner, rows: Rows, key: jax.Array, step: jax.Array
) -> tuple[jax.Array, Metrics]:
    corruption_key, model_key = jax.random.split(key)
    clean = learner.encoder.standardized(rows["inputs"])
    codes = learner.encoder.encode(_corrupted(corruption_key, clean, corruption), model_key)
    return learner.objective.decoder.error(codes, jax.lax.collapse(clean, 1)), {}


def _layer_loss(
    depth: int, corruption: float, learner: Learner, rows: Rows, key: jax.Array, step: jax.Array
) -> tuple[jax.Array, Metrics]:
    """One layer and its mirror image learn to restore what the layers below them give."""
    encoder, decoder = learner.encoder, learner.objective.decoder
    layers = [*encoder.backbone.hidden, encoder.backbone.output]
    mirror = [*decoder.hidden, decoder.output][-1 - depth]
    clean = jax.lax.collapse(encoder.standardized(rows["inputs"]), 1)
    for layer in layers[:depth]:
        clean = jax.lax.stop_gradient(nnx.relu(layer(clean)))
    code = layers[depth](_corrupted(key, clean, corruption))
    restored = mirror(encoder.finished(code) if depth == len(layers) - 1 else nnx.relu(code))
    return jnp.mean(((nnx.relu(restored) if depth else restored) - clean) ** 2), {}


def _corrupted(key: jax.Array, values: jax.Array, share: float) -> jax.Array:
    return jnp.where(jax.random.bernoulli(key, share, values.shape), 0, values / (1 - share))
