"""Applies trained modules to any number of examples, on the mesh where their weights lie."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import jax
import numpy as np
from flax import nnx
from jax.sharding import Mesh, NamedSharding

from hyperspace_jax.data import streaming, texts
from hyperspace_jax.data.images import as_array, is_streamed
from hyperspace_jax.data.reader import Reader
from hyperspace_jax.distributed import blocks, memory, meshes, programs
from hyperspace_jax.models.encoder import Encoder

_VALUES_PER_TOKEN = 1024  # About as many as a text encoder's widest layer has.


@dataclasses.dataclass(eq=False)
class Inference:
    """Applies one run's modules.

    Attributes:
        check_code: Set if the modules run a user's code. It gets each module before that code is
            traced anew, and may refuse it.
    """

    mesh: Mesh
    block_size: int
    classes: int = 1
    check_code: Callable[[nnx.Module | None], None] | None = None
    _codes: dict[Hashable, Hashable] = dataclasses.field(default_factory=dict)

    @property
    def size_beside_classes(self) -> int:
        """The size of a block in which each example has a score for every class."""
        per_device = max(memory.block_values() // max(self.classes, 1), 1)
        return min(self.block_size, per_device * self.mesh.size)

    def embed(self, encoder: Encoder, inputs: np.ndarray, *, flip: bool = False) -> np.ndarray:
        if isinstance(inputs, texts.Texts) and len(inputs):
            return self._embed_texts(encoder, inputs)
        function = _with_mirror_image if flip else Encoder.__call__
        return self.map(function, encoder, inputs, size=self.block_size, spread=meshes.by_example)

    def _embed_texts(self, encoder: Encoder, inputs: texts.Texts) -> np.ndarray:
        """Embeds texts of like length together, so that little of a block is padding."""
        order, parts = np.argsort(-(lengths := inputs.lengths), kind="stable"), []
        tokens = memory.block_values(gathered=True) // _VALUES_PER_TOKEN * self.mesh.size
        for span, width, size in _by_length(lengths[order], tokens):
            ids = texts.widened(np.asarray(inputs)[order[span]], width)
            found = self.map(Encoder.__call__, encoder, ids, size=size, spread=meshes.by_example)
            parts.append(found)
        return np.concatenate(parts)[np.argsort(order)]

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
        parts, parameters = jax.tree.leaves(examples), (nnx.to_pure_dict(state), arguments)
        size, sharding = size or self.size_beside_classes, spread(self.mesh)
        rows, static = size + -size % self.mesh.size, {"function": function, **static}
        block = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct((rows, *x.shape[1:]), x.dtype), examples
        )
        static["structure"] = structure
        results = blocks.each_block(
            _merged,
            parameters,
            examples,
            size=size,
            sharding=sharding,
            read=as_array,
            each=streaming.prefetched if any(map(is_streamed, parts)) else map,
            code=self.code_of(module, _merged, static, parameters, block),
            **static,
        )
        return blocks.joined(results, len(parts[0]))

    def code_of(
        self,
        module: nnx.Module | None,
        kernel: Callable[..., Any],
        static: dict[str, Any],
        *arrays: Any,
    ) -> Hashable:
        """Identifies what `kernel(*arrays, **static)` computes, as a static argument for `jit`.

        JAX would otherwise reuse a program for the same graph definition, although a helper that
        the user's module calls has been edited since. It is None for our own modules.
        """
        if self.check_code is None:
            return None
        shapes = [(np.shape(leaf), leaf.dtype) for leaf in jax.tree.leaves(arrays)]
        if (call := (kernel, *static.items(), *shapes)) not in self._codes:
            self.check_code(module)
            traced = jax.jit(functools.partial(kernel, **static))
            self._codes[call] = programs.identity_by_text(traced, *arrays)
        return self._codes[call]


@dataclasses.dataclass(frozen=True)
class Network:
    """A ready network, a run's or a pretrained one, which checks what it is given."""

    encoder: Encoder
    inference: Inference
    reader: Reader

    def embed(self, x: Any, *, flip: bool = False) -> np.ndarray:
        return self.inference.embed(self.encoder, self.reader.centred(x, "x"), flip=flip)


def _by_length(lengths: np.ndarray, tokens: int) -> Iterator[tuple[slice, int, int]]:
    """Cuts falling lengths into spans, each with a width and the rows of its blocks.

    Each shape compiles anew, so there are four widths to the octave, and shorter texts fill up a
    span's last block.
    """
    start = 0
    while start < len(lengths):
        step = 1 << max(int(lengths[start] - 1).bit_length() - 3, 0)
        width = int(lengths[start] + -lengths[start] % step)
        size = min(max(tokens // width, 1), blocks.bucket(len(lengths) - start, least=1))
        count = int(np.count_nonzero(lengths[start:] > width - step))
        yield slice(start, start := start + count + -count % size), width, size


def _with_mirror_image(encoder: Encoder, images: jax.Array) -> jax.Array:
    return (encoder(images) + encoder(images[:, :, ::-1])) / 2


def _merged(
    parameters: Any,
    block: Any,
    *,
    function: Callable[..., Any],
    structure: Any,
    code: Hashable = None,
    **static: Any,
) -> Any:
    variables, arguments = parameters
    return function(nnx.merge(structure, variables, copy=True), block, *arguments, **static)
