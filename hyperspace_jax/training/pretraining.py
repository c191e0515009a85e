"""Denoising pretraining of an autoencoder: layer by layer if asked, and then whole."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
from flax import nnx

from hyperspace_jax.data.batches import ShuffledBatches
from hyperspace_jax.errors import UserError
from hyperspace_jax.models.encoder import Encoder
from hyperspace_jax.models.mlp import MLP
from hyperspace_jax.training import microbatches
from hyperspace_jax.training.batch_losses import Fed
from hyperspace_jax.training.stages import Stage, TrainSetup
from hyperspace_jax.training.state import Learner
from hyperspace_jax.training.step import Metrics

_USUAL_STEPS = 2000


@dataclasses.dataclass(frozen=True)
class Pretraining:
    steps: int | None = None  # Of the whole autoencoder. None follows the objective's need.
    layerwise_steps: int = 0
    corruption: float = 0.2
    sgd_rate: float | None = None
    decay_every_steps: int | None = None

    def whole_steps(self, objective: object) -> int:
        is_needed = getattr(objective, "needs_pretraining", False)
        return _USUAL_STEPS * is_needed if self.steps is None else self.steps

    def is_on(self, objective: object) -> bool:
        return bool(self.whole_steps(objective) or self.layerwise_steps)

    def stages(self, setup: TrainSetup, learner: Learner, batches: ShuffledBatches) -> list[Stage]:
        backbone, each = learner.encoder.backbone, self.layerwise_steps
        if each and not isinstance(backbone, MLP):
            raise UserError(
                "pretrain.layerwise_steps needs model.name=mlp. Use pretrain.steps alone."
            )
        if each and learner.encoder.preprocessing.shape != batches.tables["inputs"].shape[1:]:
            raise UserError(
                "pretrain.layerwise_steps cannot follow model.input_size. Leave one out."
            )
        depths = range(len(backbone.hidden) + 1 if each else 0)
        work = [(functools.partial(_layer_loss, depth, self.corruption), each) for depth in depths]
        if whole := self.whole_steps(learner.objective):
            work.append(
                (functools.partial(_whole_loss, self.corruption, setup.microbatches), whole)
            )
        stages, first, own = list[Stage](), 0, setup
        if self.sgd_rate:
            optimizer = setup.optimizer.for_pretraining(self.sgd_rate, self.decay_every_steps)
            own = dataclasses.replace(setup, optimizer=optimizer)
        for number, (loss, count) in enumerate(work, start=1):
            steps, marks = range(first, first := first + count), {"pretraining": number}
            stages.append(own.stage(loss, batches, steps, decays=number > len(depths), marks=marks))
        return stages


def _whole_loss(
    corruption: float, parts: int, learner: Learner, fed: Fed, key: jax.Array, step: jax.Array
) -> tuple[jax.Array, Metrics]:
    corruption_key, model_key = jax.random.split(key)
    clean = learner.encoder.standardized(fed["inputs"])
    noisy = _corrupted(corruption_key, clean, corruption)
    codes = microbatches.embedded(learner.encoder, noisy, model_key, parts, Encoder.encode)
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
