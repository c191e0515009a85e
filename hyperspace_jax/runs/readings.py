"""A probe: a few numbers that tell whether a user's part computes what it did before."""

import dataclasses
import importlib.metadata
import math
import zlib
from collections.abc import Callable, Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from hyperspace_jax.distributed import hosts, programs

START = "start/"  # Leads the readings that depend on the part's initial weights.
Readings = dict[str, tuple[float, ...]]  # Each a tolerance, a length, and some projections.

_PROJECTIONS = 3
_MAX_DRAWN = 65_521  # Longer arrays repeat their numbers.
_NUDGE = 3e-6  # Well above float32's rounding, so its effect bounds that of other hardware.
# The least tolerances, as fractions of a reading's length.
_OF_VALUES = 1e-4
_OF_GRADIENTS = 2e-2  # Rounding can tip a ReLU, which moves a gradient by a whole term.
_OF_16_BITS = 3e-2
_ELSEWHERE = 1e-3  # With other libraries or devices, whose exp and log differ.


@dataclasses.dataclass(frozen=True)
class Probe:
    name: str  # The part's, for messages.
    readings: Readings = dataclasses.field(default_factory=dict)  # Empty if an old run lacks them.
    environment: str = ""

    @classmethod
    def of(cls, name: str, readings: Readings) -> Self:
        versions = (f"{n} {importlib.metadata.version(n)}" for n in ("jax", "flax", "optax"))
        return cls(name, readings, ", ".join([*versions, jax.local_devices()[0].device_kind]))

    def changes(self, stored: "Probe") -> list[str]:
        """The names of the readings that differ.

        Other libraries may draw other initial weights, so those count only in one environment.
        """
        is_same = self.environment == stored.environment

        def differs(now: tuple[float, ...], then: tuple[float, ...]) -> bool:
            return _distance(now[1:], then[1:]) > max(now[0], then[0], _ELSEWHERE * (not is_same))

        compared = (n for n in self.readings if is_same or not n.startswith(START))
        return [
            name
            for name in (compared if stored.readings else ())
            if name not in stored.readings or differs(self.readings[name], stored.readings[name])
        ]


def of_program(function: Callable[..., Mapping[str, Any]], calls: Mapping[str, Any]) -> Readings:
    """Runs a JAX function on one device at the highest precision, and reads each of its results.

    Args:
        function: Returns pytrees by name.
        calls: Arguments of one shape, each by what is to lead the names of its readings.
    """
    with jax.default_device(jax.local_devices()[0]), jax.default_matmul_precision("highest"):
        jitted, first = jax.jit(function), next(iter(calls.values()))
        operations = programs.operations(jitted.trace(*first).jaxpr.jaxpr)
        types = {getattr(out.aval, "dtype", None) for op in operations for out in op.outvars}
        least = _OF_16_BITS * any(kind in (jnp.bfloat16, jnp.float16) for kind in types if kind)
        jitted = programs.reused(jitted, programs.identity_by_text(jitted, *first))
        return {
            prefix + name: reading
            for prefix, arguments in calls.items()
            for name, reading in of_call(jitted, *arguments, least=least).items()
        }


def of_call(
    function: Callable[..., Mapping[str, Any]], *arguments: Any, least: float = 0
) -> Readings:
    """Reads a function's results. Each tolerance follows how far a nudge moves that result."""
    exact = function(*arguments)
    nudged, readings = function(*jax.tree.map_with_path(_nudged, arguments)), {}
    for name, result in exact.items():
        summary, floor = _summary(result), _OF_GRADIENTS if "gradient" in name else _OF_VALUES
        moved = _distance(summary, _summary(nudged.get(name, ())))
        readings[name] = (max(floor, least, 10 * moved), *summary)
    return readings


def drawn(name: str, shape: tuple[int, ...], *, uniform: bool = False) -> np.ndarray:
    """Standard normal or uniform numbers that depend on `name` alone, in any version of NumPy."""
    random = np.random.RandomState(zlib.crc32(name.encode()))
    count = min(math.prod(shape), _MAX_DRAWN)
    numbers = random.uniform(size=count) if uniform else random.standard_normal(count)
    return np.resize(numbers.astype(np.float32), shape)


def is_real(array: Any) -> bool:
    return hasattr(array, "dtype") and jnp.issubdtype(array.dtype, jnp.floating)


def _nudged(path: Any, array: Any) -> Any:
    if not is_real(array):
        return array
    factors = 1 + _NUDGE * drawn(f"nudge {jax.tree_util.keystr(path)}", array.shape)
    return np.asarray(hosts.fetched(array) * factors).astype(array.dtype)


def _summary(result: Any) -> tuple[float, ...]:
    """The length of all its numbers, and their projections on fixed directions."""
    squares, projections = 0.0, np.zeros(_PROJECTIONS)
    leaves = jax.tree.leaves(result)
    leaves = [
        a for a in leaves if not jax.dtypes.issubdtype(jnp.result_type(a), jax.dtypes.prng_key)
    ]
    for at, leaf in enumerate(leaves):
        # Compressed, so that a huge value, as in a mask, hides no other.
        numbers = np.arcsinh(np.nan_to_num(np.asarray(leaf, np.float32).ravel(), nan=-7.0))
        squares += float(np.square(numbers, dtype=np.float64).sum())
        for axis in range(_PROJECTIONS):
            direction = drawn(f"direction {at} {axis}", numbers.shape)
            projections[axis] += np.sum(numbers * direction, dtype=np.float64)
    return math.sqrt(squares), *projections.tolist()


def _distance(first: tuple[float, ...], second: tuple[float, ...]) -> float:
    """The distance between two summaries, as a fraction of their length."""
    length = max(first[0], second[0], 1e-30)
    return max(abs(a - b) for a, b in zip(first, second, strict=True)) / length
