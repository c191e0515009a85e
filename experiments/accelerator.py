"""On one GPU: the tests that depend on the backend, then us beside PyTorch on the same card.

It ends within `--minutes`, and saves after each part. Repeat it for any parts that are left; status
75 means that there are some, and 1 that one failed. It needs Linux, and the `cuda`, `dev` and
`benchmarks` extras.
"""

import argparse
import contextlib
import dataclasses
import os
import signal
import statistics
import subprocess
import sys
import time
from pathlib import Path

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Several processes share the card.

import jax
from benchmarks import blocked, cards, networks, sweeps, timing, training
from reporting import RESULTS, ROOT, machine, page, seconds
from speed import summary_row

from hyperspace_jax.io import files

BENCHMARKS = {
    **cards.BENCHMARKS,
    "resnet18": networks.BENCHMARKS["resnet18"],
    "tiny_loop": dataclasses.replace(
        training.BENCHMARKS["tiny_loop"], sizes=(60,), targets={60: 0.5}
    ),
    "sweep": sweeps.BENCHMARKS["sweep"],
    "hypstructure": networks.BENCHMARKS["hypstructure"],
}
PARTS = ("tests", "large_losses", *BENCHMARKS)
SMALL = {"search": 500, "resnet18": 4, "tiny_loop": 2, "sweep": 200, "hypstructure": 4}
LARGE_LOSSES = ("arcface", "distarc", "virtual_softmax", "supcon")
UNFINISHED = 75
_MAX_SECONDS = {"tests": 150}  # While other parts wait for their turn.
_SECONDS_FOR_ROUNDS, _SECONDS_TO_END = 3, 10
METHOD = """
Each side has a process of its own on the same device, and they take turns on the same inputs.
"Times as fast" is the peer's time over ours: the median of the rounds, with their range. "Error" is
the largest relative difference of our outputs from the peer's, and a part fails if it is too large.
"""
LARGE = """
The loss and its gradients at 4,096 x 512 and a million classes, and SupCon at 65,536 x 128. Memory
is the compiler's temporary memory. The cosine is between the two precisions' gradients.
"""


def tests(is_small: bool) -> str:
    command = [sys.executable, "-m", "pytest", "-q", "-m", "backend and not long", "--tb=short"]
    # Only their files are collected, so the packages that other tests need may be missing.
    command += [path for path in ROOT.glob("tests/**/*.py") if "mark.backend" in path.read_text()]
    command += ["-k", "neighbors"] if is_small else ["-n", str(min(os.cpu_count() or 1, 8))]
    # Only deterministic kernels give a resumed run the same bits.
    settings = {"XLA_FLAGS": "--xla_gpu_deterministic_ops=true"}
    settings["JAX_PLATFORMS"] = "cpu" if jax.default_backend() == "cpu" else "cuda,cpu"
    piped = {"stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=ROOT, env=os.environ | settings, **piped) as process:
        for line in process.stdout:  # As they come, in case time runs out.
            print(line, end="", flush=True)
    if process.returncode:
        raise SystemExit(process.returncode)
    return line.strip()


def large_losses(is_small: bool) -> list[dict[str, str]]:
    rows, shrink = [], 64 if is_small else 1
    for name in LARGE_LOSSES:
        arrays, row = blocked.inputs(name, shrink), {"loss": name}
        for precision in blocked.PRECISIONS:
            step = blocked.with_gradients(name, precision).lower(*arrays).compile()
            taken = statistics.median(seconds(lambda: step(*arrays)) for _ in range(3))  # noqa: B023
            memory = step.memory_analysis().temp_size_in_bytes
            row[precision] = f"{1000 * taken:,.1f} ms, {memory / 1e9:.2f} GB"
        rows.append(row | {"gradient cosine": f"{blocked.gradient_cosine(name, shrink):.6f}"})
    return rows


def contest_row(name: str, is_small: bool) -> dict[str, str]:
    benchmark = BENCHMARKS[name]
    size = SMALL.get(name, 100) if is_small else benchmark.sizes[-1]
    sides = timing.run(benchmark, size, _SECONDS_FOR_ROUNDS)
    row, error = summary_row(benchmark, size, sides), sides[timing.OURS]["error"]
    for side, title in ((timing.OURS, "ours"), (row["beside"], "theirs")):
        taken = statistics.median(sides[side]["seconds"])
        row[title] = f"{1000 * taken:,.2f} ms"
        if name in networks.BENCHMARKS:
            row[title] = f"{size * networks.steps_for(size) / taken:,.0f} images/s"
    return row | {"error": "" if error is None else f"{error:.1e}"}


def measure(name: str, flags: argparse.Namespace) -> None:
    """In a process of its own, which can be ended at the deadline."""
    own = {"tests": tests, "large_losses": large_losses}.get(name)
    found = own(flags.small) if own else contest_row(name, flags.small)
    files.write_json(flags.out, read(flags.out) | {"machine": machine(), name: found})


def outcome(name: str, flags: argparse.Namespace, limit: float) -> int:
    command = [sys.executable, __file__, f"--part={name}", f"--out={flags.out}"]
    with subprocess.Popen(command + ["--small"] * flags.small, start_new_session=True) as process:
        try:
            return min(abs(process.wait(limit)), 1)
        except subprocess.TimeoutExpired:
            return UNFINISHED
        finally:  # Its workers too.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def read(path: Path) -> dict:
    return files.read_json(path) if path.exists() else {}


def rendered(record: dict, is_small: bool) -> str:
    command = f"python experiments/accelerator.py{' --small' * is_small}"
    parts = [f"`{command}` on {record.get('machine', 'no machine yet')}."]
    parts += (
        [f"The tests that depend on the backend: {record['tests']}."] if "tests" in record else []
    )
    parts += [METHOD, rows] if (rows := [record[n] for n in BENCHMARKS if n in record]) else []
    parts += [f"- **{c.title}.** {c.method}" for name, c in BENCHMARKS.items() if name in record]
    parts += ["## Large losses", LARGE, record["large_losses"]] if "large_losses" in record else []
    left = [name for name in PARTS if name not in record]
    return page("On an accelerator", *parts, *[f"Not measured: {', '.join(left)}."] * bool(left))


def main() -> int:
    start, parser = time.monotonic(), argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"to do again: {', '.join(PARTS)}")
    parser.add_argument("--minutes", type=float, default=9.5)
    parser.add_argument("--small", action="store_true", help="tiny sizes, to try it on a CPU")
    parser.add_argument("--out", type=Path, help="the .json file, beside which a page is written")
    parser.add_argument("--part", help=argparse.SUPPRESS)
    flags = parser.parse_args()
    if unknown := [name for name in flags.names if name not in PARTS]:
        parser.error(f"There is no part {unknown[0]}. Choose from: {', '.join(PARTS)}.")
    flags.out = flags.out or (ROOT / "runs" if flags.small else RESULTS) / "accelerator.json"
    if jax.default_backend() != "gpu" and not flags.small:
        parser.error('JAX sees no GPU. Install ".[cuda]", or try the script with --small.')
    if flags.part:
        measure(flags.part, flags)
        return 0
    files.make_folder(flags.out.parent)
    statuses, names = {}, flags.names or [name for name in PARTS if name not in read(flags.out)]
    for name in names:
        left = start + 60 * flags.minutes - _SECONDS_TO_END - time.monotonic()
        left = min(left, _MAX_SECONDS.get(name, left)) if len(names) > 1 else left
        statuses[name] = outcome(name, flags, left) if left > 0 else UNFINISHED
        files.write_text(flags.out.with_suffix(".md"), rendered(read(flags.out), flags.small))
        state = {0: "done", 1: "failed", UNFINISHED: "out of time"}[statuses[name]]
        print(f"{time.monotonic() - start:4.0f} s  {name}: {state}", flush=True)
    print(rendered(read(flags.out), flags.small))
    return min(filter(None, statuses.values()), default=0)


if __name__ == "__main__":
    sys.exit(main())
