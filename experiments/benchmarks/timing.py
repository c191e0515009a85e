"""What the benchmarks share."""

import os
import platform
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import jax

from hyperspace_jax.io import files, formatting

RESULTS = Path(__file__).parents[1] / "results"


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    jax.block_until_ready(work())
    return time.perf_counter() - start


def spread(values: Sequence[float], style: str) -> str:
    """The median, and the range in brackets."""
    return f"{statistics.median(values):{style}} ({min(values):{style}} to {max(values):{style}})"


def report(name: str, title: str, method: str, rows: Sequence[Mapping[str, object]]) -> None:
    """Prints the table, and writes it to `experiments/results/NAME.md`."""
    device = jax.devices()[0]
    hardware = f"{jax.device_count()} x {device.device_kind}"
    if device.platform == "cpu":
        hardware = f"{os.cpu_count()} {platform.machine()} CPU cores"
    command = f"`python experiments/benchmarks/{name}.py` on {hardware}, JAX {jax.__version__}."
    text = f"# {title}\n\n{command}\n\n{method.strip()}\n\n{formatting.as_markdown(rows)}"
    files.make_folder(RESULTS)
    files.write_text(RESULTS / f"{name}.md", text)
    print(text)
