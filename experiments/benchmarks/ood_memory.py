"""The time and memory of `hac` on half a million rows, in even and in uneven classes."""

import concurrent.futures
import multiprocessing
import resource
import time

import jax
import numpy as np
from timing import report

import hyperspace_jax as hx

METHOD = """
`hac` with its default, adaptive k. There are 500,000 stored rows of 512 columns in 1,000 classes,
and 100,000 familiar queries. Each class is a Gaussian with a falling spectrum about a random
centre. Each row of the table is one cold run in a process of its own. Its peak resident memory
includes the data, the queries, Python and JAX; the ratio is to the stored rows' 1.02 GB alone.
"""
ROWS, CLASSES, DIM, QUERIES = 500_000, 1000, 512, 100_000


def class_sizes(even: bool) -> np.ndarray:
    if even:
        return np.full(CLASSES, ROWS // CLASSES)
    sizes = np.r_[20_000, 10_000, np.geomspace(2950, 5, CLASSES - 2)].astype(int)
    sizes[1] += ROWS - sizes.sum()
    return sizes


def measure(even: bool) -> dict[str, object]:
    random, sizes = np.random.default_rng(0), class_sizes(even)
    centres = 0.2 * random.standard_normal((CLASSES, DIM), np.float32)
    spectrum = np.arange(1, DIM + 1, dtype=np.float32) ** -0.5 * 2

    def draw(labels: np.ndarray) -> np.ndarray:
        rows = random.standard_normal((len(labels), DIM), np.float32)
        for start in range(0, len(rows), 4096):
            block = slice(start, start + 4096)
            rows[block] = rows[block] * spectrum + centres[labels[block]]
        return rows

    labels = random.permutation(np.repeat(np.arange(CLASSES), sizes))
    x, queries, compiles = draw(labels), draw(labels[:QUERIES]), []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, *_, **__: compiles.append(event.endswith("backend_compile_duration"))
    )
    start = time.perf_counter()
    detector = hx.ood.fit("hac", x, labels)
    fitted = time.perf_counter()
    detector.score(queries)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return {
        "rows per class": f"{sizes.min():,} to {sizes.max():,}",
        "fit": f"{fitted - start:.1f} s",
        "score": f"{time.perf_counter() - fitted:.1f} s",
        "peak memory": f"{peak / 1e9:.2f} GB",
        "ratio": f"{peak / x.nbytes:.2f}",
        "compilations": sum(compiles),
    }


if __name__ == "__main__":
    spawn = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool:
        table = list(pool.map(measure, (True, False)))
    report("Hypercones at scale", METHOD, table)
