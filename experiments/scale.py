"""Streamed images and large batches: timed on this CPU, and compiled for an H100.

It needs the `cuda` extra, but no GPU.
"""

import io
import itertools
import re
import statistics
import struct
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import optax
from benchmarks import training
from PIL import Image
from reporting import report, seconds
from sklearn.datasets import load_sample_images
from speed import spread

import hyperspace_jax as hx
from hyperspace_jax.build import abstract
from hyperspace_jax.data import recordio, streaming, workers
from hyperspace_jax.data.images import Images, ResizeCrop
from hyperspace_jax.distributed import meshes
from hyperspace_jax.options import checking
from hyperspace_jax.workflows import topologies

TIMED = """
## Timed

Each ratio is the median of five rounds, in which the two sides take turns, with their range.

- **Decoding.** Batches of 256 JPEGs of 112 pixels come from a `.rec` file, as a run reads them. The
  workers have already started.
- **The first step.** `distarc:images` starts on a `.rec` file of 20,000 such images, and on one of
  200,000. The time to read the labels is taken off, and both have been compiled once before.
- **Microbatches.** One step of `hypstructure:vectors` with SupCon, at batch 2,048 with two views,
  on an MLP of 512, 1,024, 1,024 and 128 units. The error is relative to the gradient's norm.
"""
COMPILED = """
## Compiled for one H100

These are read from the compiler's output, and none is a timing.
"""
ROUNDS, SIDE, BATCH = 5, 112, 256
LOOPED = {
    "distarc:digits": {"classes": 10, "input_shape": (64,)},
    "metric_learning:mnist_triplet": {"classes": 10, "input_shape": (28, 28)},
    "sphere_pair:mnist": {"classes": 10, "input_shape": (784,)},
}


def records(folder: Path, count: int) -> Path:
    """Crops of scikit-learn's two photographs, in 100 classes."""
    random, encoded = np.random.default_rng(0), []
    for photo in load_sample_images().images * 128:
        top, left = random.integers(300, size=2)
        crop = Image.fromarray(photo[top : top + SIDE, left : left + SIDE])
        crop.save(buffer := io.BytesIO(), "JPEG", quality=90)
        encoded.append(buffer.getvalue())
    path = folder / f"{count}.rec"
    with path.open("wb") as file, path.with_suffix(".idx").open("w") as index:
        for at, image in zip(range(count), itertools.cycle(encoded)):
            body = struct.pack("<IfQQ", 0, at % 100, at, 0) + image
            index.write(f"{at}\t{file.tell()}\n")
            file.write(struct.pack("<II", 0xCED7230A, len(body)) + body + bytes(-len(body) % 4))
    return path


def ratio(first: Callable[[], float], second: Callable[[], float]) -> tuple[str, float, float]:
    """Of the first's seconds to the second's, and the median of each."""
    first(), second()
    ones, others = zip(*((first(), second()) for _ in range(ROUNDS)), strict=True)
    return spread(np.divide(ones, others).tolist()), *map(statistics.median, (ones, others))


def decoding(path: Path) -> dict[str, str]:
    stored, count = recordio.read(path)["x_train"], 40 * BATCH
    images = Images(stored.store, stored.positions, ResizeCrop(SIDE, SIDE), (SIDE, SIDE, 3))

    def timed(each: Callable, cores: int) -> float:
        batches = each(lambda at: images[at : at + BATCH].read(), range(0, count, BATCH))
        with mock.patch.object(workers, "count", lambda: cores):
            return seconds(lambda: sum(map(len, batches)))

    found, one, two = ratio(lambda: timed(map, 1), lambda: timed(streaming.prefetched, 2))
    rates = f"{count / two:,.0f} against {count / one:,.0f} images a second"
    what = "Decoding, two workers beside one thread"
    return {"what": what, "result": f"{found} times as fast: {rates}", "target": "1.7"}


def first_step(few: Path, many: Path) -> dict[str, str]:
    chosen = {"model.channels": (4, 4), "batch_size": 32, "logging.every_steps": 1, "epochs": 1}
    config = hx.get_config("distarc:images", chosen | {"logging.progress": False})

    def timed(path: Path) -> float:
        def stop(record: dict) -> None:
            raise TimeoutError

        labels, start = seconds(lambda: recordio.read(path) and None), time.perf_counter()
        with tempfile.TemporaryDirectory() as run:
            try:
                hx.train(config, run, data=path, callbacks=[stop])
            except TimeoutError:
                return time.perf_counter() - start - labels
        raise AssertionError("The run took no step.")

    found, long, short = ratio(lambda: timed(many), lambda: timed(few))
    result = f"{found} times as long: {long:.1f} s against {short:.1f} s"
    return {"what": "The first step, at ten times the images", "result": result, "target": "2"}


def microbatches(folder: Path) -> list[dict[str, str]]:
    (tree := folder / "tree.txt").write_text("".join(f"g{at // 5}/{at}\n" for at in range(100)))
    random = np.random.default_rng(0)
    data = random.standard_normal((8192, 512), np.float32), random.integers(100, size=8192)
    chosen = training.PLAIN | {"loss.name": "supcon", "batch_size": 2048, "augment.noise": 0.1}
    chosen |= {"model.hidden": (1024, 1024), "model.embedding_dim": 128, "model.dropout": 0.0}
    chosen |= {"optimizer.name": "sgd", "optimizer.clip_norm": None}

    def stepper(parts: int) -> tuple[Callable[[], float], object]:
        job = training.job_on("hypstructure:vectors", chosen | {"microbatches": parts}, data, tree)
        (stage,) = job.stages
        state = stage.advance(job.setup.start, fed := stage.feed(0)(1))[0]
        gradient = jax.tree.map(np.array, state.optimizer["momentum"].trace)

        def step() -> object:
            nonlocal state
            state = stage.advance(state, fed)[0]
            return state

        return lambda: seconds(step), gradient

    (in_parts, ours), (whole, exact) = stepper(8), stepper(1)
    error = optax.tree.norm(optax.tree.sub(ours, exact)) / optax.tree.norm(exact)
    what, slower = "SupCon with HypCPCC in 8 microbatches", ratio(in_parts, whole)[0]
    return [
        {"what": f"{what}: the gradient's error", "result": f"{error:.1e}", "target": "1e-5"},
        {"what": f"{what}: a step", "result": f"{slower} times as long", "target": "1.5"},
    ]


def compiled() -> list[dict[str, str]]:
    devices, _, options = topologies.named("h100:1")

    def program(recipe: str, changes: dict | None = None) -> jax.stages.Compiled:
        checked, mesh = checking.check(hx.get_config(recipe, changes)), meshes.mesh_of(devices, 1)
        return abstract.traced(checked, mesh, **LOOPED.get(recipe, {})).lower().compile(options)

    whole, in_parts = (
        program("hypstructure:cifar100", {"batch_size": 4096, "microbatches": parts})
        for parts in (1, 8)
    )
    sizes = [each.memory_analysis() for each in (in_parts, whole)]
    small, large = ((s.temp_size_in_bytes + s.argument_size_in_bytes) / 2**30 for s in sizes)
    texts = [each.as_text() for each in (whole, in_parts, *map(program, LOOPED))]
    loops = re.findall(r" while\(.*", "\n".join(texts))
    unknown = sum("known_trip_count" not in loop for loop in loops)
    return [
        {
            "what": "hypstructure:cifar100 at batch 4,096: 8 microbatches' memory",
            "result": f"{small / large:.2f} of the whole's: {small:.1f} against {large:.1f} GiB",
            "target": "0.25",
        },
        {
            "what": f"Loops of unknown count in those two, and in {', '.join(LOOPED)}",
            "result": f"{unknown} of {len(loops)}",
            "target": "0",
        },
    ]


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        few, many = (records(Path(scratch), count) for count in (20_000, 200_000))
        timed = [decoding(few), first_step(few, many), *microbatches(Path(scratch))]
    report("Streamed images and large batches", TIMED, timed, COMPILED, compiled())


if __name__ == "__main__":
    main()
