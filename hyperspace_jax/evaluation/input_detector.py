"""`odin` joined to a run's network: a detector that takes raw inputs."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx, struct
from jax.sharding import NamedSharding

from hyperspace_jax.distributed import blocks, meshes
from hyperspace_jax.errors import UserError
from hyperspace_jax.evaluation.classification import Classifier
from hyperspace_jax.evaluation.evaluator import Predictor
from hyperspace_jax.io import files
from hyperspace_jax.models.inference import Network
from hyperspace_jax.ood.detector import Detector
from hyperspace_jax.ood.odin import NEEDS_A_RUN, Odin

_STORED = [field.name for field in dataclasses.fields(Detector)]


class InputDetector(Detector):
    """A detector that scores raw inputs. Its file has the threshold, and the run the weights."""

    _network: Any = struct.field(pytree_node=False, default=None)
    _modules: Any = struct.field(pytree_node=False, default=None)  # The encoder and the objective.
    _unit: float = struct.field(pytree_node=False, default=1.0)  # In standardised inputs.

    __repr__ = Detector.__repr__  # A dataclass's own would print the whole network.

    def save(self, path: files.PathLike) -> None:
        Detector(**_stored(self)).save(path)

    def _checked(self, x: Any, name: str) -> Any:
        reader = self._network.reader
        if not blocks.is_traced(x):
            return reader.centred(x, name)
        if x.shape[1:] != reader.input_shape:
            raise UserError(
                f"{name} has shape {x.shape}, but {self.name} takes the run's raw inputs, each of "
                f"shape {reader.input_shape}."
            )
        return x - np.array(reader.offsets, np.float32) if reader.offsets else x

    def _in_blocks(self, method: str, x: Any) -> Any:
        inference = self._network.inference
        options: dict[str, Any] = {"odin": self._scorer, "unit": self._unit}
        if blocks.is_traced(self, x):
            size = inference.size_beside_classes
            return blocks.map_rows(_scores, self._modules, x, size=size, **options)
        options["at_head"] = meshes.beside_classes(inference.mesh)
        return inference.map(_scores, self._modules, x, spread=meshes.by_example, **options)


def joined(detector: Detector, network: Network | None, trained: Predictor | None) -> Detector:
    """Gives the run's network to a detector that `needs_network`."""
    if not (network and isinstance(trained, Classifier)):
        raise UserError(NEEDS_A_RUN)
    modules = _in_float32(nnx.List([network.encoder, trained.objective]))
    # A pretrained network scales the standardised inputs once more.
    unit = float(np.mean(network.encoder.input_unit() / np.asarray(network.encoder.std[...])))
    return InputDetector(**_stored(detector), _network=network, _modules=modules, _unit=unit)


def _in_float32(modules: nnx.List) -> nnx.List:
    """A copy whose layers compute in float32, since bfloat16 would round ODIN's step away."""
    modules = nnx.clone(modules, variables=False)
    for _, module in nnx.iter_modules(modules):
        for name, value in vars(module).copy().items():
            if isinstance(value, np.dtype | type | str) and value in ("bfloat16", jnp.bfloat16):
                setattr(module, name, "float32" if isinstance(value, str) else jnp.dtype("float32"))
    return modules


def _stored(detector: Detector) -> dict[str, Any]:
    return {name: getattr(detector, name) for name in _STORED}


def _scores(
    modules: Any,
    inputs: jax.Array,
    *,
    odin: Odin,
    unit: float,
    at_head: NamedSharding | None = None,
) -> jax.Array:
    encoder, objective = modules

    def logits_of(standardized: jax.Array) -> jax.Array:
        embeddings = encoder.encode(standardized, None)
        if at_head:
            embeddings = jax.lax.with_sharding_constraint(embeddings, at_head)
        return objective.logits(embeddings)

    # A raw input with a large offset would round the step away.
    return odin.score_through(logits_of, encoder.standardized(inputs), unit)
