"""How much of a device's memory each kind of work may take."""

import math
from typing import Any

import jax
import numpy as np

from hyperspace_jax.distributed import hosts

_HOST_BYTES = 2**34  # A CPU states no limit. This is also what the smallest accelerators have.
_agreed: list[int] = []


def capacity() -> int:
    """The bytes that JAX may use on one device. What is free would differ from run to run."""
    own = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", _HOST_BYTES)
    return min([own, *_agreed])


def agree_on_capacity() -> None:
    """Takes the least of any host, since all must make the same choices by it."""
    if hosts.count() > 1 and not _agreed:
        _agreed.append(int(hosts.from_each(np.array(capacity() >> 10, np.int32)).min()) << 10)


def block_values(*, gathered: bool = False) -> int:
    """How many float32 values a block's largest array may hold. A kernel has several.

    A CPU is quickest with `gathered` values in its cache. An accelerator would only launch more.
    """
    return capacity() // (512 * 32 if gathered and jax.default_backend() == "cpu" else 512)


def can_keep(arrays: Any) -> bool:
    """Whether each device has room to keep these beside its work."""
    return bytes_per_device(arrays) <= capacity() // 8


def is_slight(arrays: Any) -> bool:
    """Whether these are small enough for each device to hold a few copies."""
    return bytes_per_device(arrays) <= capacity() // 32


def bytes_per_device(arrays: Any) -> int:
    """An array that is not on devices yet counts in full."""

    def shape(array: Any) -> tuple[int, ...]:
        sharding = getattr(array, "sharding", None)
        return sharding.shard_shape(array.shape) if sharding else array.shape

    return sum(math.prod(shape(array)) * array.dtype.itemsize for array in jax.tree.leaves(arrays))
