"""Where the benchmarks find their data, and how they write their result files."""

import os
import platform
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import jax

from hyperspace_jax.io import files, formatting
from hyperspace_jax.io.formatting import Rows

ROOT = Path(__file__).resolve().parents[1]
RESULTS = ROOT / "experiments" / "results"


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    jax.block_until_ready(work())
    return time.perf_counter() - start


def machine() -> str:
    device = jax.devices()[0]
    hardware = f"{jax.device_count()} x {device.device_kind}"
    if device.platform == "cpu":
        cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
        hardware = f"{cores} {platform.machine()} CPU core{'' if cores == 1 else 's'}"
    return f"{hardware}, JAX {jax.__version__}"


def page(title: str, *parts: str | Rows) -> str:
    blocks = [part if isinstance(part, str) else formatting.as_markdown(part) for part in parts]
    return "\n\n".join(block.strip() for block in (f"# {title}", *blocks)) + "\n"


def table(headings: Sequence[str], body: Sequence[Sequence[str]]) -> str:
    """These cells are our own Markdown, so they are not escaped."""
    return "".join(f"| {' | '.join(row)} |\n" for row in (headings, ["---"] * len(headings), *body))


def report(title: str, *parts: str | Rows) -> None:
    """Prints text and tables, and writes them to `experiments/results` under the script's name."""
    script = Path(sys.argv[0]).resolve()
    text = page(title, f"`python {script.relative_to(ROOT)}` on {machine()}.", *parts)
    files.make_folder(RESULTS)
    files.write_text(RESULTS / f"{script.stem}.md", text)
    print(text)
