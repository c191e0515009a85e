"""Times us beside the peers, checks that the outputs agree, and writes results/speed.md.

It needs Linux, Python 3.12 and the `benchmarks` extra. Give names to measure only those again.
"""

import argparse
import collections
import contextlib
import importlib.metadata
import re
import statistics
from pathlib import Path

import numpy as np
from benchmarks import detectors, distances, losses, memory, pairs, sweeps, text, timing, training
from benchmarks.timing import OURS
from reporting import RESULTS, machine, page

from hyperspace_jax.io import files

BENCHMARKS = losses.BENCHMARKS | pairs.BENCHMARKS | distances.BENCHMARKS | training.BENCHMARKS
BENCHMARKS |= sweeps.BENCHMARKS | detectors.BENCHMARKS | text.BENCHMARKS
PEERS = (
    "torch",
    "pytorch-metric-learning",
    "geoopt",
    "hyperbolix",
    "pytorch-ood",
    "faiss-cpu",
    "sentence-transformers",
)
RECORD = RESULTS / "speed.json"
METHOD = """
Each side has a process of its own, and they take turns on the same inputs: 21 rounds, or as few as
3 where a call is long. Results are the median, with the range of the rounds. "Times as fast" is the
peer's time over ours, round by round, and the peer is the fastest one. The command stops if our
output disagrees. [`speed.json`](speed.json) has every round. It needs Linux, Python 3.12 or newer
(for hyperbolix) and `pip install '.[benchmarks]'`, and takes about half an hour.

Unless a benchmark says otherwise, every side's allocator is told to keep freed memory. By default,
glibc hands large arrays back to the system, which slows one side or the other by chance, and
PyTorch most. The machine is noisy: a ratio whose range holds its target may fall on either side of
it in another run. Ratios also depend on the processor, since each side's kernels suit some better.
"""
CAUSES = """
## Where our time goes

- **Poincaré distances.** Three matmuls take about two thirds of the time, and one pass of
  logarithms most of the rest. One matmul would be quicker, but would cancel for close points, and
  lose our lead in exactness. Near duplicates need six.
- **ArcFace at 100 classes.** Its three small matmuls take most of a call of about a millisecond.
- **HypCPCC.** Exact midpoints need each example's offset from each of its ancestors, a
  `[examples, depth, dim]` array that is read several times. The yardstick has no such pass.
- **DistArc.** Beyond its matmuls, it makes several passes over `[batch, classes]` arrays, which
  are bound by memory.
- **The small CNN.** A narrow convolution and its pooling are one matmul over 4 x 4 patches. That
  is 1.8 times the arithmetic of PyTorch's direct kernels, yet quicker than XLA's convolution.
- **The MNIST example.** XLA's convolution from 32 to 64 channels and its two gradients take as long
  as PyTorch's whole step, even with the compiler option that takes two fifths off ours. As a user
  writes it, the network also has `nnx.max_pool`'s slow gradient.
- **Text.** The dense layers take nine tenths of the time, so batches of like length are all that
  there is to gain.
- **The whole loop.** Checkpoints cost the same for any epoch, so they weigh on a short one.
- **A sweep's later run.** It compiles nothing. Matplotlib takes most of its time, if it has plots.
- **knn.** Its product takes about three quarters of faiss's whole time. The rest is `top_k`, which
  has one core, the exact distances, and by default the allocator's fresh pages.
- **The OOD baselines.** The exact searches of `knn` and `nnguide` take most of the time.
"""
DETAILS = """
"Growth" is the time over that at the size before. "Memory" is the peak that the first call adds to
its process, the compiler's included. "Error" is the largest relative one, from the first peer
unless the text says otherwise; values below the median size are measured against that size.
"""


def spread(values: list[float]) -> str:
    digits = max(0, 2 - int(np.floor(np.log10(statistics.median(values)))))
    middle, low, high = (f"{f(values):,.{digits}f}" for f in (statistics.median, min, max))
    return f"{middle} ({low} to {high})"


def summary_row(benchmark: timing.Benchmark, size: int, sides: dict) -> dict[str, str]:
    peer = min(benchmark.peers, key=lambda peer: statistics.median(sides[peer]["seconds"]))
    ratios = np.divide(sides[peer]["seconds"], sides[OURS]["seconds"]).tolist()
    if target := benchmark.targets.get(size, ""):
        target = f"{target}: {'met' if statistics.median(ratios) >= target else 'missed'}"
    work = {"work": benchmark.title, "size": f"{size:,} {benchmark.unit}", "beside": peer}
    return work | {"times as fast": spread(ratios), "target": target}


def summary_rows(name: str, measured: dict) -> list[dict[str, str]]:
    return [summary_row(BENCHMARKS[name], int(size), sides) for size, sides in measured.items()]


def detail_rows(name: str, measured: dict) -> list[dict[str, str]]:
    benchmark, rows = BENCHMARKS[name], []
    for side in (OURS, *benchmark.peers):
        before = None
        for size, sides in measured.items():
            found, median = sides[side], statistics.median(sides[side]["seconds"])
            row = {
                "side": side,
                benchmark.unit: f"{int(size):,}",
                "ms": spread([1000 * taken for taken in found["seconds"]]),
                "growth": f"{median / before:.1f} x" if before else "",
                "first call": f"{found['first_call']:.2f} s",
                "of which compiling": f"{found['compiling']:.2f} s" if found["compiling"] else "",
                "memory": f"{found['memory'] / 1e6:,.0f} MB",
            }
            rows.append(
                row | ({} if found["error"] is None else {"error": f"{found['error']:.1e}"})
            )
            before = median
    return rows


def memory_rows(name: str, measured: dict) -> list[dict[str, str]]:
    most = memory.LOADS[name].most_bytes(next(iter(measured.values()))["memory"])
    return [
        {
            "work": title,
            "time": f"{found['seconds']:.0f} s",
            "peak memory": f"{found['memory'] / 1e9:.2f} GB",
            "target": f"{most / 1e9:.1f} GB: {'met' if found['memory'] <= most else 'missed'}",
        }
        for title, found in measured.items()
    ]


def rendered(record: dict) -> str:
    timed, loaded = (
        {name: record[name]["measured"] for name in names if name in record}
        for names in (BENCHMARKS, memory.LOADS)
    )
    setups = collections.defaultdict(list)
    for name, entry in record.items():
        setups[entry["setup"]].append(f"`{name}`")
    parts = ["`python experiments/speed.py` runs them all. Give names to run only those."]
    parts += [f"{', '.join(names)}: on {setup}" for setup, names in setups.items()] + [METHOD]
    parts += [[row for name in timed for row in summary_rows(name, timed[name])]]
    parts += [CAUSES, "## Each benchmark", DETAILS]
    for name, measured in timed.items():
        benchmark = BENCHMARKS[name]
        parts += [
            f"### {name}",
            f"{benchmark.title}. {benchmark.method}",
            detail_rows(name, measured),
        ]
    parts += ["## Large inputs", f"{memory.__doc__} The peak includes Python, JAX and the data."]
    for name, measured in loaded.items():
        parts += [f"### {name}", memory.LOADS[name].method, memory_rows(name, measured)]
    return page("Speed beside the peers", *parts)


def setup() -> str:
    versions = {}
    for peer in PEERS:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[peer] = importlib.metadata.version(peer)
    if not versions:
        raise SystemExit("No peer is here. With Python 3.12 or newer: pip install '.[benchmarks]'")
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    peers = ", ".join(f"{peer} {at}" for peer, at in versions.items())
    return f"{machine()}{f' ({processor[1]})' if processor else ''}, with {peers}."


def main() -> None:
    known = [*BENCHMARKS, *memory.LOADS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(known))
    names = parser.parse_args().names or known
    if unknown := [name for name in names if name not in known]:
        parser.error(f"There is no benchmark {unknown[0]}. Choose from: {', '.join(known)}.")
    record, used = files.read_json(RECORD) if RECORD.exists() else {}, setup()
    for name in names:
        if benchmark := BENCHMARKS.get(name):
            measured = {str(size): timing.run(benchmark, size) for size in benchmark.sizes}
        else:
            measured = memory.run(memory.LOADS[name])
        record[name] = {"setup": used, "measured": measured}
        files.write_json(RECORD, record)
        files.write_text(RECORD.with_suffix(".md"), rendered(record))
        print(page(name, (summary_rows if benchmark else memory_rows)(name, measured)), flush=True)


if __name__ == "__main__":
    main()
