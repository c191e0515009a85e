"""Compiles a config's step for GPUs or TPUs, with none of them and no data."""

import collections
import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
from ml_collections import ConfigDict

from hyperspace_jax.build import abstract
from hyperspace_jax.distributed import meshes
from hyperspace_jax.distributed.memory import bytes_per_device
from hyperspace_jax.options import checking, effects
from hyperspace_jax.workflows import topologies

_COLLECTIVE = re.compile(
    r" = (.+?) (all-reduce|all-gather|reduce-scatter|all-to-all|collective-permute)(-done)?\("
)
_SHAPE = re.compile(r"\b[a-z]+?(\d*)\[([\d,]*)\]")


class Estimate(NamedTuple):
    """What the compiler says of one step on one chip."""

    chips: int
    limit: int  # Bytes, as are the next two.
    memory: int | None  # None if the compiler gave up without saying how much.
    state: int  # Weights and optimiser state.
    flops: float | None
    collectives: dict[str, tuple[int, int]]  # How many of a kind, and the bytes of their results.
    fits: bool

    def cells(self) -> dict[str, str]:
        kinds = (
            f"{n} {kind} ({size / 1e6:,.1f} MB)" for kind, (n, size) in self.collectives.items()
        )
        return {
            "chips": str(self.chips),
            "fits": "yes" if self.fits else "no",
            "memory per chip": f"{self.memory / 2**30:.2f} GiB" if self.memory else "too much",
            "of which state": f"{self.state / 2**30:.2f} GiB",
            "available": f"{self.limit / 2**30:.2f} GiB",
            "GFLOP per chip": "" if self.flops is None else f"{self.flops / 1e9:,.1f}",
            "collectives": ", ".join(kinds),
        }


def dry_run(
    config: ConfigDict | Mapping[str, Any],
    topology: str,
    *,
    classes: int | None = None,
    input_shape: tuple[int, ...] | None = None,
) -> Estimate:
    idle = ["num_devices"], "the topology gives the devices."
    checked = effects.settled(checking.check(config), [idle])
    devices, limit, compiler_options = topologies.named(topology)
    mesh = meshes.mesh_of(devices, checked.head.shards)
    traced = abstract.traced(checked, mesh, classes=classes, input_shape=input_shape)
    state = bytes_per_device(traced.out_info[0])
    try:
        compiled = traced.lower().compile(compiler_options)
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        used = re.search(r"Used ([\d.]+)G of", str(error))
        needed = int(float(used[1]) * 2**30) if used else None
        return Estimate(len(devices), limit, needed, state, None, {}, False)
    memory: Any = compiled.memory_analysis()
    held = max(memory.argument_size_in_bytes, memory.output_size_in_bytes)  # The state is donated.
    total = held + memory.temp_size_in_bytes + memory.generated_code_size_in_bytes
    flops = (compiled.cost_analysis() or {}).get("flops")  # A GPU's compiler gives none.
    found = collectives(compiled.as_text() or "")
    return Estimate(len(devices), limit, total, state, flops, found, total <= limit)


def collectives(program: str) -> dict[str, tuple[int, int]]:
    sizes = collections.defaultdict(list)
    for shapes, kind, _ in _COLLECTIVE.findall(program):
        sizes[kind].append(bytes_of(shapes))
    return {kind: (len(each), sum(each)) for kind, each in sorted(sizes.items())}


def bytes_of(shapes: str) -> int:
    """The bytes of the arrays in a compiled program's text, such as `(f32[8,4], pred[2])`."""
    arrays = _SHAPE.findall(shapes)
    return (
        sum(int(b or 8) * math.prod(map(int, filter(None, n.split(",")))) for b, n in arrays) // 8
    )
