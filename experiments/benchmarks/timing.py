"""Times us and the peers in turns, each in a process of its own, on the same inputs."""

import contextlib
import dataclasses
import multiprocessing
import os
import re
import sys
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import numpy as np

OURS = "ours"
Work = Callable[[], Any]
Side = Callable[[int], Work]  # From a size to the work, with its inputs in place.
_MIN_TURN_SECONDS = 0.25
_ROUNDS, _MIN_ROUNDS, _SECONDS_FOR_ROUNDS = 21, 3, 15
# Otherwise glibc may return each large array to the system, and which side then pays for fresh
# pages is down to chance: geoopt took ten times as long, and PyTorch's CNN twice.
_KEEP_FREED_MEMORY = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**34),
    "MALLOC_ARENA_MAX": "1",
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Benchmark:
    title: str
    method: str
    ours: Side
    peers: Mapping[str, Side]
    unit: str  # What the sizes count.
    sizes: tuple[int, ...]
    targets: Mapping[int, float]  # By size, our least speed over the fastest peer's.
    # Our largest error. None where the peer is only a yardstick, and computes something else.
    tolerance: float | None
    exact: Callable[[int], Any] | None = None  # What errors are from. None is the first peer.
    keeps_freed_memory: bool = True


def run(
    benchmark: Benchmark, size: int, seconds: float = _SECONDS_FOR_ROUNDS
) -> dict[str, dict[str, Any]]:
    """Each side's `seconds` per round, `first_call`, `compiling`, `memory` and any `error`."""
    sides = {OURS: benchmark.ours, **benchmark.peers}
    with contextlib.ExitStack() as stack:
        if benchmark.keeps_freed_memory:
            stack.enter_context(mock.patch.dict(os.environ, _KEEP_FREED_MEMORY))
        workers = {name: stack.enter_context(fresh_process()) for name in sides}
        for prepared in [workers[name].submit(_prepare, sides[name], size) for name in sides]:
            prepared.result()
        firsts = {name: worker.submit(_first_call).result() for name, worker in workers.items()}
        errors = _errors(benchmark, size, {name: first[0] for name, first in firsts.items()})
        times: dict[str, list[float]] = {name: [] for name in sides}
        start = time.perf_counter()
        for done in range(_ROUNDS):
            if done >= _MIN_ROUNDS and time.perf_counter() - start > seconds:
                break
            for name, worker in workers.items():
                times[name].append(worker.submit(_turn).result())
    return {
        name: firsts[name][1] | {"seconds": times[name], "error": errors.get(name)}
        for name in sides
    }


def fresh_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def resident_bytes(kind: str = "VmHWM") -> int:
    """The peak by default. `getrusage` would also count the parent's memory before the fork."""
    found = re.search(rf"{kind}:\s*(\d+)", Path("/proc/self/status").read_text())
    return 1024 * int(found[1]) if found else 0


def compilations() -> list[float]:
    """A list that gets the seconds of each XLA compilation from now on."""
    found = []

    def listen(event: str, taken: float, **_: object) -> None:
        if event.endswith("backend_compile_duration"):
            found.append(taken)

    jax.monitoring.register_event_duration_secs_listener(listen)
    return found


def error(found: Any, expected: Any) -> float:
    """The largest relative error. Values below the median size are measured against that size."""
    largest = 0.0
    for a, b in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        a, b = np.asarray(a, float), np.asarray(b, float)
        sizes = np.maximum(np.abs(b), np.median(np.abs(b[b != 0])))
        largest = np.maximum(largest, np.max(np.abs(a.reshape(b.shape) - b) / sizes))
    return float(largest)


def torch_beside_jax() -> Any:
    """Imports PyTorch, and sends its tensors to the kind of device that JAX uses."""
    import torch

    if jax.default_backend() != "cpu":
        torch.set_default_device("cuda")
    return torch


def _errors(benchmark: Benchmark, size: int, outputs: dict[str, Any]) -> dict[str, float]:
    if benchmark.tolerance is None:
        return {}
    expected = (
        benchmark.exact(size) if benchmark.exact else outputs.pop(next(iter(benchmark.peers)))
    )
    errors = {name: error(found, expected) for name, found in outputs.items() if found is not None}
    if not errors[OURS] <= benchmark.tolerance:
        pairs = zip(
            jax.tree.leaves_with_path(outputs[OURS]), jax.tree.leaves(expected), strict=True
        )
        each = {jax.tree_util.keystr(path): error(ours, theirs) for (path, ours), theirs in pairs}
        raise SystemExit(f"{benchmark.title}: the outputs disagree at size {size}, by {each}.")
    return errors


_work: Work  # A worker's own.


def _prepare(side: Side, size: int) -> None:
    global _work
    _work = side(size)


def _finished() -> Any:
    outputs = jax.block_until_ready(_work())
    if "torch" in sys.modules and sys.modules["torch"].cuda.is_initialized():
        sys.modules["torch"].cuda.synchronize()
    return outputs


def _first_call() -> tuple[Any, dict[str, float]]:
    compiling = compilations()
    with contextlib.suppress(OSError):  # Some sandboxes lack it.
        Path("/proc/self/clear_refs").write_text("5")  # Resets this process's peak.
    before, start = resident_bytes("VmRSS"), time.perf_counter()
    outputs = _finished()
    taken, memory = time.perf_counter() - start, resident_bytes() - before
    on_host = jax.tree.map(
        lambda a: np.asarray(a.double().cpu() if hasattr(a, "cpu") else a), outputs
    )
    return on_host, {"first_call": taken, "compiling": sum(compiling), "memory": memory}


def _turn() -> float:
    """The mean time of a call. A short work's first call only warms the caches and threads."""
    stamps = [time.perf_counter()]
    while stamps[-1] - stamps[0] < _MIN_TURN_SECONDS:
        _finished()
        stamps.append(time.perf_counter())
    calls = np.diff(stamps)
    return float(np.mean(calls[1:] if len(calls) > 1 else calls))
