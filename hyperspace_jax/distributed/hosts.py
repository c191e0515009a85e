"""What the processes of one job need of each other. With one process, none of it does anything.

Every host runs the same program, so each must reach these calls in the same order.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec, Sharding

Value = TypeVar("Value")


def count() -> int:
    return jax.process_count() if jax.distributed.is_initialized() else 1


def index() -> int:
    return jax.process_index() if count() > 1 else 0


def is_writer() -> bool:
    return index() == 0


def wait(name: str) -> None:
    if count() > 1:
        multihost_utils.sync_global_devices(name)


def from_writer(value: Value) -> Value:
    """The writer's numbers or arrays, for a choice that clocks or files could make differently."""
    return multihost_utils.broadcast_one_to_all(value) if count() > 1 else value


def announced(value: float) -> Callable[[], float]:
    """`from_writer` for a number that is read later."""
    return largest(value if is_writer() else -np.inf)


def largest(value: float) -> Callable[[], float]:
    """Queues the maximum of all hosts' numbers, to be read later. It waits for no device."""
    if count() == 1:
        return lambda: value
    sharding = NamedSharding(Mesh(jax.devices(), ("all",)), PartitionSpec("all"))
    own = np.full(jax.local_device_count(), value, np.float32)
    shared = _largest(assembled(own, sharding, jax.device_count()))
    return lambda: float(shared)


_largest = jax.jit(jnp.max)


def from_each(values: np.ndarray) -> np.ndarray:
    """`[hosts, ...]`."""
    return multihost_utils.process_allgather(values) if count() > 1 else values[None]


def fetched(array: Any) -> np.ndarray:
    if isinstance(array, jax.Array) and not array.is_fully_addressable:
        return multihost_utils.process_allgather(array, tiled=True)
    return np.asarray(array)


def own_rows(sharding: Sharding, rows: int) -> np.ndarray:
    """The rows of a batch that lie on this host's devices."""
    spans = sharding.addressable_devices_indices_map((rows,)).values()
    return np.unique(np.concatenate([np.arange(rows)[span] for span in spans]))


def assembled(own: Any, sharding: Sharding, rows: int | None = None) -> Any:
    """A batch of `rows`, from each host's `own_rows` of it. With None, every host has all."""
    if sharding.is_fully_addressable:
        return jax.device_put(own, sharding)
    # JAX cannot infer the whole shape where several hosts hold the same rows.
    return jax.tree.map(
        lambda part: jax.make_array_from_process_local_data(
            sharding, part, part.shape if rows is None else (rows, *part.shape[1:])
        ),
        own,
    )
