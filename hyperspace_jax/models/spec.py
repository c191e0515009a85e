"""How an encoder is built: a network, with the scaling of its inputs and its output."""

import dataclasses

import jax
import jax.numpy as jnp
from flax import nnx

from hyperspace_jax.errors import UserError
from hyperspace_jax.models.adapter import Adapter
from hyperspace_jax.models.encoder import Encoder, Preprocessing
from hyperspace_jax.models.freezing import freeze
from hyperspace_jax.models.layers import Block
from hyperspace_jax.models.task import Task
from hyperspace_jax.registry import Choice


@dataclasses.dataclass(frozen=True, kw_only=True)
class EncoderSpec:
    network: Choice  # Called with (task, rngs).
    embedding_dim: int
    standardize: str = "feature"
    input_scale: float = 1.0
    from_inputs: bool = False
    output_scale: float = 1.0
    output_relu: bool = False
    pretrained: str | None = None
    frozen: tuple[str, ...] = ()
    input_size: int | None = None
    rematerialize: bool = False
    on_sphere: bool = False  # The loss's choice, kept here so that embedding needs no loss.
    takes_integers: bool = False

    def build(self, task: Task, key: jax.Array) -> Encoder:
        """An encoder with its initial weights, which does not scale its inputs yet."""
        is_pretrained, rngs = self.pretrained is not None, nnx.Rngs(key)
        reads_text = is_pretrained and self.takes_integers
        shape = (1,) if reads_text else task.input_shape  # No weight depends on a text's length.
        preprocessing = Preprocessing(shape, self.input_size, is_pretrained and not reads_text)
        resized = dataclasses.replace(task, input_shape=preprocessing.shape)
        backbone = layers = self.network(resized, rngs)
        if self.network.is_users:
            example = example_batch(resized.input_shape, integers=self.takes_integers)
            backbone = Adapter(backbone, self.network.name, example, task.embedding_dim, rngs)
            layers = backbone.module
        freeze(layers, self.frozen)
        repeated = [part for _, part in nnx.iter_modules(backbone) if isinstance(part, Block)]
        if self.rematerialize and not repeated:
            raise UserError("model.rematerialize has no effect, since the model has no blocks.")
        for block in repeated:
            block.rematerializes = self.rematerialize
        output = self.output_scale, self.output_relu, self.on_sphere
        return Encoder(backbone, shape, *output, preprocessing, self.takes_integers)


def example_batch(input_shape: tuple[int, ...], *, integers: bool) -> jax.Array:
    return jnp.zeros((2, *input_shape), jnp.int32 if integers else jnp.float32)


def returning(module: object) -> Choice:
    """A network's factory, for a module that is built already. Later changes to it do not count."""
    kept = nnx.clone(module) if isinstance(module, nnx.Module) else module
    return Choice(type(module).__name__, lambda task, rngs: kept, is_users=True)
