"""The quick metrics of a run in training, which are queued behind its steps."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
from flax import nnx
from jax.sharding import Mesh

from hyperspace_jax.data.images import is_streamed
from hyperspace_jax.distributed import blocks, memory, meshes
from hyperspace_jax.models.inference import Inference
from hyperspace_jax.training import feeds
from hyperspace_jax.training.state import TrainState, with_state

Started = Callable[[], Mapping[str, float]]  # Waits for the metrics.


class Validation(NamedTuple):
    kernel: Callable[[Any, Any, Mesh], Any]  # From the learner and a block to values per example.
    examples: Any  # A pytree of `[examples, ...]` arrays.
    metrics: Callable[[Any], Mapping[str, float]]  # From all those values, on the host.


@dataclasses.dataclass
class Validator:
    """Queues a validation. Examples that fit on the devices take one dispatch, and no wait."""

    validation: Validation
    structure: nnx.GraphDef
    inference: Inference
    may_keep: bool  # Whether the examples may live on the devices.

    def __call__(self, state: TrainState) -> Started:
        (kernel, examples, metrics), inference = self.validation, self.inference
        weights, mesh = state.weights, inference.mesh
        if self._kept is None:
            learner = with_state(self.structure, *weights)
            found = inference.map(kernel, learner, examples, spread=meshes.by_example, mesh=mesh)
        else:
            static: dict[str, Any] = {"kernel": kernel, "structure": self.structure, "mesh": mesh}
            static["size"] = inference.size_beside_classes
            code = inference.code_of(None, _all_blocks, static, weights, self._kept)
            found = _all_blocks_compiled(weights, self._kept, code=code, **static)
            for array in jax.tree.leaves(found):
                array.copy_to_host_async()
        return lambda: metrics(jax.device_get(found))

    @functools.cached_property
    def _kept(self) -> Any:
        examples = self.validation.examples
        is_held = not any(map(is_streamed, jax.tree.leaves(examples)))
        if self.may_keep and is_held and memory.is_slight(examples):
            return feeds.kept(examples, self.inference.mesh)
        return None


def _all_blocks(
    weights: Any,
    examples: Any,
    *,
    kernel: Any,
    structure: Any,
    mesh: Mesh,
    size: int,
    code: Any = None,
) -> Any:
    def apply(weights: Any, block: Any) -> Any:
        block = jax.lax.with_sharding_constraint(block, meshes.by_example(mesh))
        return kernel(with_state(structure, *weights), block, mesh)

    found = blocks.map_rows(apply, weights, examples, size=size)
    return jax.lax.with_sharding_constraint(found, meshes.replicated(mesh))


_all_blocks_compiled = jax.jit(
    _all_blocks, static_argnames=("kernel", "structure", "mesh", "size", "code")
)
