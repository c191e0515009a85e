"""Gives a user's NNX or Linen module the call of our backbones, in which a key means training."""

import inspect
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen, nnx
from flax.nnx import bridge

from hyperspace_jax.errors import UserError
from hyperspace_jax.models.freezing import Frozen
from hyperspace_jax.registry import described

# Parameters by which a module may ask for its mode, with their values in training.
_MODES = {"train": True, "training": True, "deterministic": False, "use_running_average": False}


class Adapter(nnx.Module):
    def __init__(
        self, module: Any, name: str, example: jax.Array, dim: int | None, rngs: nnx.Rngs
    ) -> None:
        """Keeps a copy of the module, and checks its output on the batch `example`.

        Without `dim`, the embeddings may have any width.
        """
        module = bridge.ToNNX(module, rngs) if isinstance(module, linen.Module) else module
        if not (isinstance(module, nnx.Module) and callable(module)):
            raise UserError(
                f'The model "{name}" gave {described(module)}. It must be an NNX or a Linen module '
                "with a __call__ method."
            )
        module = nnx.clone(module)
        self.name, self.dim, self.is_linen = name, dim, isinstance(module, bridge.ToNNX)
        called: Any = module.to_nnx__module if self.is_linen else module
        signature = inspect.signature(called.__call__)
        self.asks_for = tuple(n for n in (*_MODES, "key", "rngs") if n in signature.parameters)
        try:
            signature.bind(example, **self._arguments(None))
        except TypeError as error:
            raise UserError(
                f'The model "{name}" cannot be called with a batch of inputs alone ({error}). Give '
                "its other parameters defaults, or call them train, deterministic, key or rngs."
            ) from None
        if self.is_linen and not nnx.state(module, nnx.Param):
            bridge.lazy_init(module, example, rngs=rngs, **self._arguments(None))
        self.module = module
        self.dim = jax.eval_shape(lambda inputs: self(inputs, None), example).shape[1]

    def __call__(self, inputs: jax.Array, key: jax.Array | None) -> jax.Array:
        module, arguments = _prepared_copy(self.module, key is not None), self._arguments(key)
        if self.is_linen and key is not None:
            arguments |= {"mutable": ["batch_stats"], "rngs": key}
        output = module(inputs, **arguments)
        if key is not None:
            nnx.update(
                self.module,
                nnx.state(module, nnx.All(nnx.Variable, nnx.Not((nnx.Param, nnx.Intermediate)))),
            )
        found: Any = getattr(output, "shape", ())
        fits = len(found) == 2 and found == (inputs.shape[0], self.dim or found[1])
        if not (fits and jnp.issubdtype(output.dtype, jnp.floating)):
            raise UserError(
                f'The model "{self.name}" returned {described(output)}. Return one array of real '
                f"numbers with an embedding per example: ({inputs.shape[0]}, {self.dim or 'dim'})."
            )
        return output

    def _arguments(self, key: jax.Array | None) -> dict[str, Any]:
        known: dict[str, Any] = {name: on == (key is not None) for name, on in _MODES.items()}
        known |= {"key": key, "rngs": None if key is None else nnx.Rngs(key)}
        return {name: known[name] for name in self.asks_for}


def _prepared_copy(original: nnx.Module, training: bool) -> Any:
    """A copy in training or inference mode. Frozen weights are parameters again, as Linen needs."""
    module = nnx.clone(original)
    module.train() if training else module.eval()
    for _, layer in nnx.iter_modules(module):
        if isinstance(layer, nnx.BatchNorm) and Frozen in map(type, (layer.scale, layer.bias)):
            layer.use_running_average = True
    structure, state = nnx.split(module)
    thawed = nnx.map_state(
        lambda _, v: nnx.Param(v.get_value()) if isinstance(v, Frozen) else v, state
    )
    return nnx.merge(structure, thawed)
