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

from hyperspace_jax.errors import UserError, require

Value = TypeVar("Value")
_SILENCE_SECONDS = 60  # After which a host counts as dead, and the others stop.


def connect(coordinator: str | None, processes: int | None, process_id: int | None) -> None:
    """With no coordinator, JAX detects Cloud TPU, Slurm or another cluster that it knows."""
    given: dict[str, Any] = {}
    if coordinator is not None:
        host, _, port = coordinator.rpartition(":")
        require(bool(host) and port.isdecimal(), "--coordinator", coordinator, "HOST:PORT")
        if processes is None or process_id is None:
            raise UserError("--coordinator needs --num-processes and --process-id. Add them.")
        require(0 <= process_id < processes, "--process-id", process_id, f"below {processes}")
        given = {"num_processes": processes, "process_id": process_id}
        given |= {"coordinator_address": coordinator, "cluster_detection_method": "deactivate"}
        if host in ("localhost", "127.0.0.1"):  # JAX would listen on every interface.
            given["coordinator_bind_address"] = coordinator
    try:
        jax.distributed.initialize(heartbeat_timeout_seconds=_SILENCE_SECONDS, **given)
    except ValueError as error:
        raise UserError(
            f"--distributed found no cluster ({error}). Start it on every host of a TPU pod or "
            "under srun, or give --coordinator, --num-processes and --process-id in its place."
        ) from error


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
    """`from_writer` for a number that is read later. It is queued, and waits for no device."""
    if count() == 1:
        return lambda: value
    mesh = Mesh(jax.devices(), ("all",))
    own = np.full(jax.local_device_count(), value if is_writer() else -np.inf, np.float32)
    shared = _largest(assembled(own, NamedSharding(mesh, PartitionSpec("all"))))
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


def assembled(own: Any, sharding: Sharding) -> Any:
    """The whole batch, from each host's `own_rows` of it."""
    if sharding.is_fully_addressable:
        return jax.device_put(own, sharding)
    return jax.make_array_from_process_local_data(sharding, own)
