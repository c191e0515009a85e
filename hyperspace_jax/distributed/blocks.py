"""The one driver that applies a kernel to any number of rows, a block at a time.

A kernel is `kernel(parameters, rows, **options)`. It treats all rows alike, and returns arrays with
a first axis of rows. `parameters` and `rows` are pytrees of arrays, and the options are hashable.
Every block has one shape, so a kernel compiles once. Under a trace the blocks are a loop in the
program, and so a kernel may use the driver itself.
"""

import collections
import functools
from collections.abc import Callable, Iterator
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from hyperspace_jax.distributed import hosts, memory, meshes

Kernel = Callable[..., Any]
_BLOCKS_IN_FLIGHT = 2  # The host fetches results this far behind, so the devices never wait.
_MIN_SHARED_ROWS = 64  # Per device. Fewer are not worth a copy of the parameters on each.


def size_for(count: int, values_per_row: int, *, gathered: bool = False) -> int:
    """The rows of a block that fits the device, where `count` rows are to be cut evenly."""
    most = (
        1
        << max(memory.block_values(gathered=gathered) // max(values_per_row, 1), 1).bit_length() - 1
    )
    blocks = max(-(-count // most), 1)
    return min(bucket(-(-count // blocks)), most)


def bucket(count: int, least: int = 16) -> int:
    """Rounds up to one of few sizes: a power of two, or past 1,024 one of four to the octave."""
    power = max(least, 1 << int(count - 1).bit_length())
    return power if power <= 1024 else int(count + -count % (power // 8))


def spans(count: int, size: int) -> Iterator[slice]:
    """Cuts `range(count)` into blocks. With no rows there is one, empty, block."""
    return (slice(start, min(start + size, count)) for start in range(0, max(count, 1), size))


def padded(rows: Any, count: int) -> Any:
    """Repeats the rows up to `count`. Zeros in their place could be a kernel's hardest case."""
    if len(rows) == count:
        return rows
    xp = jnp if isinstance(rows, jax.Array) else np
    spare = [(0, count - len(rows))] + [(0, 0)] * (rows.ndim - 1)
    return xp.pad(rows, spare, "wrap" if len(rows) else "constant")


def is_traced(*arrays: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(arrays))


def map_rows(kernel: Kernel, parameters: Any, rows: Any, *, size: int, **options: Any) -> Any:
    """The kernel's results for all rows: JAX arrays under a trace, and else NumPy's."""
    if is_traced(parameters, rows):
        looped = functools.partial(_looped, functools.partial(kernel, **options), size)
        return meshes.placed_freely(looped, (parameters, rows), jax.tree.leaves(rows)[0])
    return joined(each_block(kernel, parameters, rows, size=size, **options), _count(rows))


def each_block(
    kernel: Kernel,
    parameters: Any,
    rows: Any,
    *,
    size: int,
    sharding: NamedSharding | None = None,
    read: Callable[[Any], Any] = lambda rows: rows,
    each: Callable[..., Iterator[Any]] = map,
    **options: Any,
) -> Iterator[Any]:
    """Yields the results of one block after another, on the host.

    Args:
        kernel: See above.
        parameters: See above.
        rows: See above. Those that are on a device stay there.
        size: The rows of a block.
        sharding: That of a block, on the mesh where the parameters lie. Each host then reads its
            own rows, and gets the results of all. With None, this host's devices share the rows.
        read: Makes arrays of a part of `rows`.
        each: `map`, or something like it that reads ahead.
        **options: The kernel's.
    """
    count, is_local = _count(rows), sharding is None
    if sharding is None:
        devices = jax.local_devices()
        devices = devices if count >= _MIN_SHARED_ROWS * len(devices) else devices[:1]
        sharding = NamedSharding(Mesh(devices, ("rows",)), PartitionSpec("rows"))
        parameters = jax.device_put(parameters, sharding.update(spec=PartitionSpec()))
        size = min(size * len(devices), max(bucket(count), size))
    size += -size % sharding.num_devices
    own = hosts.own_rows(sharding, size)

    def block_at(span: slice) -> tuple[slice, Any]:
        chosen = span if len(own) == size else span.start + own[own < span.stop - span.start]
        return span, jax.tree.map(lambda part: padded(read(part[chosen]), len(own)), rows)

    def fetched(span: slice, results: Any) -> Any:
        return jax.tree.map(lambda part: np.asarray(part)[: span.stop - span.start], results)

    running: collections.deque[tuple[slice, Any]] = collections.deque()
    for span, block in each(block_at, list(spans(count, size))):
        with jax.set_mesh(cast(Mesh, sharding.mesh)):  # The caller may have set another.
            placed = parameters, hosts.assembled(block, sharding, size)
            results = _apply(kernel, tuple(options.items()), sharding, is_local, *placed)
        running.append((span, results))
        if len(running) > _BLOCKS_IN_FLIGHT:
            yield fetched(*running.popleft())
    yield from (fetched(*block) for block in running)


def joined(blocks: Iterator[Any], count: int) -> Any:
    """Joins results as they come, so that large ones are never held twice."""
    whole, start = None, 0
    for block in blocks:
        if whole is None:
            whole = jax.tree.map(lambda part: np.empty((count, *part.shape[1:]), part.dtype), block)
        for array, part in zip(jax.tree.leaves(whole), jax.tree.leaves(block), strict=True):
            array[start : start + len(part)] = part
        start += _count(block)
    return whole


@functools.partial(jax.jit, static_argnums=(0, 1, 2, 3))
def _apply(
    kernel: Kernel, options: tuple, sharding: NamedSharding, is_local: bool, *arrays: Any
) -> Any:
    apply, whole = functools.partial(kernel, **dict(options)), PartitionSpec()
    if not is_local:
        return jax.lax.with_sharding_constraint(apply(*arrays), sharding.update(spec=whole))
    specs: dict[str, Any] = {"in_specs": (whole, sharding.spec), "out_specs": sharding.spec}
    return jax.shard_map(apply, mesh=sharding.mesh, check_vma=False, **specs)(*arrays)


def _looped(kernel: Kernel, size: int, arrays: tuple[Any, Any]) -> Any:
    parameters, rows = arrays
    count = _count(rows)
    # Arrays that a jitted function closes over are constants, which XLA would slowly compute on.
    parameters = jax.lax.optimization_barrier(parameters)
    if 0 < count <= size:
        return kernel(parameters, jax.tree.map(jnp.asarray, rows))
    blocks = max(-(-count // size), 1)

    def dealt(part: jax.Array) -> jax.Array:  # As cards, so that sharded rows keep their devices.
        return padded(part, size * blocks).reshape(size, blocks, *part.shape[1:]).swapaxes(0, 1)

    results = jax.lax.map(functools.partial(kernel, parameters), jax.tree.map(dealt, rows))
    return jax.tree.map(lambda part: jax.lax.collapse(part.swapaxes(0, 1), 0, 2)[:count], results)


def _count(rows: Any) -> int:
    return len(jax.tree.leaves(rows)[0])
