"""Applies trained modules to any number of examples, on the mesh where their weights lie."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from flax import nnx
from jax.sharding import Mesh, NamedSharding

from hyperspace_jax.data import streaming
from hyperspace_jax.data.images import as_array, is_streamed
from hyperspace_jax.data.reader import Reader
from hyperspace_jax.distributed import blocks, memory, meshes
from hyperspace_jax.models.encoder import Encoder


@dataclasses.dataclass(frozen=True)
class Inference:
    mesh: Mesh
    block_size: int
    classes: int = 1

    @property
    def size_beside_classes(self) -> int:
        """That of a block in which each example has a score for every class."""
        per_device = max(memory.block_values() // max(self.classes, 1), 1)
        return min(self.block_size, per_device * self.mesh.size)

    def embed(self, encoder: Encoder, inputs: np.ndarray, *, flip: bool = False) -> np.ndarray:
        function = _with_mirror_image if flip else Encoder.__call__
        return self.map(function, encoder, inputs, size=self.block_size, spread=meshes.by_example)

    def map(
        self,
        function: Callable[..., Any],
        module: nnx.Module,
        examples: Any,
        *arguments: Any,
        size: int | None = None,
        spread: Callable[[Mesh], NamedSharding] = meshes.beside_classes,
        **static: Any,
    ) -> Any:
        """`function(module, examples, *arguments, **static)` in NumPy, a block at a time."""
        structure, state = nnx.split(module)
        parts = jax.tree.leaves(examples)
        results = blocks.each_block(
            _merged,
            (nnx.to_pure_dict(state), arguments),
            examples,
            size=size or self.size_beside_classes,
            sharding=spread(self.mesh),
            read=as_array,
            each=streaming.prefetched if any(map(is_streamed, parts)) else map,
            function=function,
            structure=structure,
            **static,
        )
        return blocks.joined(results, len(parts[0]))


@dataclasses.dataclass(frozen=True)
class Network:
    """A ready network, a run's or a pretrained one, which checks what it is given."""

    encoder: Encoder
    inference: Inference
    reader: Reader

    def embed(self, x: Any, *, flip: bool = False) -> np.ndarray:
        return self.inference.embed(self.encoder, self.reader.checked(x, "x"), flip=flip)


def _with_mirror_image(encoder: Encoder, images: jax.Array) -> jax.Array:
    return (encoder(images) + encoder(images[:, :, ::-1])) / 2


def _merged(
    parameters: Any, block: Any, *, function: Callable[..., Any], structure: Any, **static: Any
) -> Any:
    variables, arguments = parameters
    return function(nnx.merge(structure, variables, copy=True), block, *arguments, **static)
