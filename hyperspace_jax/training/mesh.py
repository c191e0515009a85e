"""The devices of a run. Batches are split over all of them, and class weights over one axis."""

import math
from collections.abc import Sequence

import jax
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from hyperspace_jax.distributed import memory
from hyperspace_jax.distributed.meshes import CLASSES
from hyperspace_jax.errors import UserError
from hyperspace_jax.io import hosts

DATA = "data"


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
    shape, automatic = (len(devices) // class_shards, class_shards), (AxisType.Auto,) * 2
    return jax.make_mesh(shape, (DATA, CLASSES), automatic, devices=devices)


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
