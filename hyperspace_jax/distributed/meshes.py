"""A run's mesh of devices, and what a pure function can tell of the mesh of its arguments."""

import functools
import inspect
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar, cast

import jax
import numpy as np
from jax.experimental import mesh_utils
from jax.sharding import AbstractMesh, AxisType, Mesh, NamedSharding, PartitionSpec

from hyperspace_jax.distributed import hosts, memory
from hyperspace_jax.errors import UserError

DATA, CLASSES = "data", "classes"  # Batches are split over both axes, and class weights over one.
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def make_mesh(num_devices: int | None = None, class_shards: int = 1) -> Mesh:
    devices = jax.devices()
    if num_devices is not None and num_devices > len(devices):
        raise UserError(
            f"num_devices is {num_devices}, but JAX sees {len(devices)}. Lower it, or leave it "
            "unset to use all."
        )
    if hosts.count() > 1 and num_devices not in (None, len(devices)):
        raise UserError(f"{hosts.count()} hosts must use all their devices. Unset num_devices.")
    memory.agree_on_capacity()
    return mesh_of(devices[:num_devices], class_shards)


def mesh_of(devices: Sequence[jax.Device], class_shards: int) -> Mesh:
    if len(devices) % class_shards:
        raise UserError(
            f"head.shards is {class_shards}, which does not divide the {len(devices)} devices. "
            f"Set it to a divisor, such as {math.gcd(class_shards, len(devices))}."
        )
    slices = [list(own) for _, own in itertools.groupby(sorted(devices, key=slice_of), slice_of)]
    if len(set(map(len, slices))) > 1:  # As when num_devices cuts one.
        slices = [list(itertools.chain(*slices))]
    # The links between slices are slow, so the class axis spans as few of them as it can.
    within = math.gcd(class_shards, len(slices[0]))
    blocks, across = [_arranged(own, within) for own in slices], class_shards // within
    grid = np.block([blocks[at : at + across] for at in range(0, len(blocks), across)])
    return Mesh(grid, (DATA, CLASSES), axis_types=(AxisType.Auto,) * 2)


def slice_of(device: jax.Device) -> int:
    """A TPU slice, or a node of GPUs."""
    return getattr(device, "slice_index", None) or 0


def _arranged(devices: Sequence[jax.Device], class_shards: int) -> np.ndarray:
    shape = len(devices) // class_shards, class_shards
    try:
        return mesh_utils.create_device_mesh(shape, devices, allow_split_physical_axes=True)
    except AssertionError:  # The chips form no block, as when num_devices takes 3 of 4.
        return np.reshape(np.array(devices), shape)


def by_example(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec((DATA, CLASSES)))


def by_class(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec(CLASSES))


def beside_classes(mesh: Mesh) -> NamedSharding:
    """A batch as a sharded head needs it: each shard of classes meets its group's examples."""
    return NamedSharding(mesh, PartitionSpec(DATA))


def replicated(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())


def check_batch_size(batch_size: int, mesh: Mesh, microbatches: int = 1) -> None:
    if batch_size % (unit := mesh.size * microbatches):
        parts = f"{mesh.size} devices" + f" and {microbatches} microbatches" * (microbatches > 1)
        raise UserError(
            f"batch_size is {batch_size}, which {parts} cannot share equally. Use a multiple of "
            f"{unit}, such as {batch_size + -batch_size % unit}, or set num_devices."
        )


def automatic_axes(*arrays: Any) -> dict[str, int]:
    """The size of each mesh axis over which the compiler may spread work on these arrays."""
    mesh = _mesh_of(arrays)
    return {name: mesh.shape[name] for name in mesh.auto_axes}


def placed_freely(function: Callable[[Any], Any], arrays: Any, rows: Any) -> Any:
    """`function(arrays)`, which the compiler places even on explicit axes, as `make_mesh` gives.

    Each result that is no scalar is split along its first axis as `rows` is.
    """
    mesh = _mesh_of(arrays)
    if not mesh.explicit_axes:
        return function(arrays)
    unplaced = jax.tree.map(lambda array: jax.ShapeDtypeStruct(array.shape, array.dtype), arrays)
    by_row = jax.typeof(rows).sharding.spec[:1]
    results = jax.tree.map(
        lambda result: NamedSharding(mesh, PartitionSpec(*by_row[: result.ndim])),
        jax.eval_shape(function, unplaced),
    )
    with jax.sharding.use_abstract_mesh(mesh):
        return jax.sharding.auto_axes(function, out_sharding=results)(arrays)


def on_any_mesh(loss: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Has a loss or a miner `placed_freely`."""
    signature = inspect.signature(loss)

    @functools.wraps(loss)
    def placed(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        if not _mesh_of((arguments, options)).explicit_axes:
            return loss(*arguments, **options)
        given = signature.bind(*arguments, **options).arguments
        arrays = {
            name: value
            for name, value in given.items()
            if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(value))
        }
        return placed_freely(
            lambda own: cast(Any, loss)(**(given | own)), arrays, next(iter(given.values()))
        )

    return placed


def _mesh_of(arrays: Any) -> AbstractMesh:
    leaves = (leaf for leaf in jax.tree.leaves(arrays) if isinstance(leaf, jax.Array))
    found = (jax.typeof(leaf).sharding.mesh for leaf in leaves)
    return next((mesh for mesh in found if not mesh.empty), AbstractMesh((), ()))
