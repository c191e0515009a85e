"""How batches reach the step: gathered on the devices from data that lives there, or sent."""

import bisect
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh

from hyperspace_jax.data import streaming
from hyperspace_jax.data.batches import Batches
from hyperspace_jax.distributed import hosts, meshes

# How many steps a dispatch may take. One program serves all of a range, by a traced count.
ANY_COUNT = range(1, 129)
# A GPU would wait for the host at each turn of such a loop, so it gets a program for each of these.
KNOWN_COUNTS = (1, 20, 100)
ONE_STEP = (1,)
_MAX_POSITIONS = 2**20  # Sent with a dispatch, however few steps it takes.

# From a number of steps to their feed. Each call goes on from the last.
Take = Callable[[int], Any]


class BatchIndices(NamedTuple):
    """The feed of several steps, of which the host sends only the positions."""

    tables: dict[str, Any]  # Each `[examples, ...]`, whole on every device.
    positions: dict[str, Any]  # Each `[most steps, batch, ...]`, in the table of its name.
    steps: Any  # How many to take.


@dataclasses.dataclass(frozen=True)
class HostLoader:
    """A batch for each step, made ahead in other threads. Each host reads only its own examples."""

    batches: Batches
    mesh: Mesh
    counts = ONE_STEP

    def shapes(self) -> dict[str, jax.ShapeDtypeStruct]:
        return batch_shapes(self.batches, self.mesh)

    def open(self, first: int, last: int) -> Take:
        sharding = meshes.by_example(self.mesh)
        own = hosts.own_rows(sharding, self.batches.batch_size)
        made = streaming.prefetched(lambda step: self.batches(step, own), range(first, last))
        size = self.batches.batch_size * self.batches.views
        return lambda steps: hosts.assembled(next(made), sharding, size)


@dataclasses.dataclass(frozen=True)
class DeviceLoader:
    """Data on the devices. It takes their memory only while it is open."""

    batches: Batches
    mesh: Mesh
    allowed_counts: Sequence[int]

    @functools.cached_property
    def counts(self) -> Sequence[int]:
        per_step = sum(at.size for at in self.batches.positions(0, 1).values())
        allowed = self.allowed_counts
        return allowed[: bisect.bisect(allowed, _MAX_POSITIONS // per_step) or 1]

    def shapes(self) -> BatchIndices:
        def shape_of(array: Any) -> jax.ShapeDtypeStruct:
            dtype = jax.dtypes.canonicalize_dtype(array.dtype)
            return jax.ShapeDtypeStruct(array.shape, dtype, sharding=meshes.replicated(self.mesh))

        return jax.tree.map(shape_of, self._indices(self.batches.tables, 0, 1, self.counts[-1]))

    def open(self, first: int, last: int) -> Take:
        tables = kept(self.batches.tables, self.mesh)

        def take(steps: int) -> BatchIndices:
            nonlocal first
            first += steps
            most = self.counts[-1] if is_padded(self.counts) else steps
            return self._indices(tables, first - steps, steps, most)

        return take

    def _indices(self, tables: dict[str, Any], first: int, steps: int, most: int) -> BatchIndices:
        positions = {}
        for name, at in self.batches.positions(first, steps).items():
            positions[name] = np.zeros((most, *at.shape[1:]), np.int32)
            positions[name][:steps] = at
        return BatchIndices(tables, positions, np.int32(steps))


def is_padded(counts: Sequence[int]) -> bool:
    return isinstance(counts, range)


def batch_shapes(batches: Batches, mesh: Mesh) -> dict[str, jax.ShapeDtypeStruct]:
    size, sharding = batches.batch_size * batches.views, meshes.by_example(mesh)
    return {
        name: jax.ShapeDtypeStruct((size, *one.shape[1:]), one.dtype, sharding=sharding)
        for name, one in batches(0, slice(1)).items()
    }


def kept(arrays: Any, mesh: Mesh) -> Any:
    """Whole copies on every device, so that gathering any batch needs no other device."""
    return hosts.assembled(jax.tree.map(np.asarray, arrays), meshes.replicated(mesh))
