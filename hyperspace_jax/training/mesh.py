"""The devices of a run. Batches are split over them, and everything else is copied to each."""

import jax
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from hyperspace_jax.errors import UserError

_DATA_AXIS = "data"


def make_mesh(num_devices: int | None = None) -> Mesh:
    devices = jax.devices()
    if num_devices is not None and num_devices > len(devices):
        raise UserError(
            f"num_devices is {num_devices}, but JAX sees {len(devices)}. Lower it, or leave it "
            "unset to use all."
        )
    devices = devices[:num_devices]
    return jax.make_mesh((len(devices),), (_DATA_AXIS,), (AxisType.Auto,), devices=devices)


def by_row(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec(_DATA_AXIS))


def replicated(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())


def check_batch_size(batch_size: int, mesh: Mesh) -> None:
    if batch_size % mesh.size:
        raise UserError(
            f"batch_size is {batch_size}, which {mesh.size} devices cannot share equally. Use a "
            f"multiple of {mesh.size}, such as {batch_size + -batch_size % mesh.size}, or set "
            "num_devices."
        )
