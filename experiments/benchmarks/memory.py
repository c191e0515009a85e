"""Time and peak memory on large inputs. Each row is one cold run, in a process of its own."""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow
from benchmarks.pairs import all_triplets
from benchmarks.timing import fresh_process, resident_bytes
from PIL import Image
from pyarrow import csv, parquet

import hyperspace_jax as hx
from hyperspace_jax.cli.main import main as command


class Load(NamedTuple):
    method: str
    work: dict[str, Callable[[Path], object]]  # By title. Each is given a folder,
    write: Callable[[Path], None] | None  # which this has filled.
    most_bytes: Callable[[float], float]  # The target, from the first row's peak.


def run(load: Load) -> dict[str, dict[str, float]]:
    found = {}
    with tempfile.TemporaryDirectory() as folder:
        if load.write:
            load.write(Path(folder))
        for title, work in load.work.items():
            with fresh_process() as worker:
                found[title] = worker.submit(_measured, work, Path(folder)).result()
    return found


def _measured(work: Callable[[Path], object], folder: Path) -> dict[str, float]:
    start = time.perf_counter()
    work(folder)
    return {"seconds": time.perf_counter() - start, "memory": resident_bytes()}


def hypercones(sizes: np.ndarray, _: Path) -> None:
    random = np.random.default_rng(0)
    centres = 0.2 * random.standard_normal((len(sizes), 512), np.float32)
    spectrum = np.arange(1, 513, dtype=np.float32) ** -0.5 * 2

    def draw(labels: np.ndarray) -> np.ndarray:
        rows = random.standard_normal((len(labels), 512), np.float32)
        for start in range(0, len(rows), 4096):
            block = slice(start, start + 4096)
            rows[block] = rows[block] * spectrum + centres[labels[block]]
        return rows

    labels = random.permutation(np.repeat(np.arange(len(sizes)), sizes))
    x, queries = draw(labels), draw(labels[:100_000])
    hx.ood.fit("hac", x, labels).score(queries)


def uneven_sizes() -> np.ndarray:
    sizes = np.r_[20_000, 10_000, np.geomspace(2950, 5, 998)].astype(int)
    sizes[1] += 500_000 - sizes.sum()
    return sizes


def large_tree(folder: Path) -> None:
    labels, random = np.arange(20_000), np.random.default_rng(0)
    tree = hx.LabelTree.from_paths([f"a{j // 400}/b{j // 20}/{j}" for j in labels], labels)
    data = {"y_train": np.tile(labels, 2), "y_val": labels}
    data |= {f"x{name[1:]}": random.normal(size=(len(y), 64)) for name, y in data.items()}
    overrides = {"epochs": 1, "batch_size": 512, "evaluation.probes": False}
    hx.train(hx.get_config("hypstructure:vectors", overrides), folder, data=data, tree=tree)


IMAGE_COUNTS = (3_000, 30_000)


def write_images(folder: Path) -> None:
    random = np.random.default_rng(0)
    for count in IMAGE_COUNTS:
        for at in range(count):
            path = folder / str(count) / f"class{at % 10}" / f"{at}.jpg"
            path.parent.mkdir(parents=True, exist_ok=True)
            coarse = Image.fromarray(random.integers(0, 256, (4, 4, 3), np.uint8))
            coarse.resize((128, 128)).save(path)


def stream(count: int, folder: Path) -> None:
    options = {"epochs": 1, "model.channels": (4,), "model.input_size": 16, "logging.plots": False}
    config = hx.get_config("distarc:images", options | {"data.image_size": 128})
    hx.train(config, folder / f"run{count}", data=folder / str(count))


def write_tables(folder: Path) -> None:
    random = np.random.default_rng(0)
    codes = random.integers(0, 100, 200_000)
    centres = random.normal(size=(100, 128)) / 2
    rows = (random.normal(size=(len(codes), 128)) + centres[codes]).astype("f")
    labels = np.char.add("class ", codes.astype(str))
    np.savez(folder / "rows.npz", x_train=rows, y_train=labels)
    table = pyarrow.table({"label": labels} | {f"e{at}": rows[:, at] for at in range(128)})
    parquet.write_table(table, folder / "rows.parquet")
    csv.write_csv(table, folder / "rows.csv")


def evaluate(kind: str, folder: Path) -> None:
    if command(["evaluate", f"{folder}/rows.{kind}", f"--out={folder}/{kind}"]):
        raise SystemExit(f"Evaluating the {kind} file failed.")


LOADS = {
    "triplet_memory": Load(
        "`triplet` and its gradient over all triplets of 8,192 x 128 embeddings, with compiling.",
        {f"Triplets, {n:,} examples a class": partial(all_triplets, n) for n in (4, 1024)},
        None,
        lambda _: 2e9,
    ),
    "hac_memory": Load(
        "`hac` is fitted to 500,000 x 512 embeddings (1.02 GB) in 1,000 Gaussian classes, and "
        "scores 100,000. The target is four times their size.",
        {
            "Hypercones, 500 rows a class": partial(hypercones, np.full(1000, 500)),
            "Hypercones, 5 to 20,000 rows a class": partial(hypercones, uneven_sizes()),
        },
        None,
        lambda _: 4 * 500_000 * 512 * 4,
    ),
    "tree_memory": Load(
        "An epoch of `hypstructure:vectors` on 40,000 points at batch 512, with metrics and plots.",
        {"A tree of 20,000 classes": large_tree},
        None,
        lambda _: 4e9,
    ),
    "streaming_memory": Load(
        "An epoch of a tiny CNN on a folder of 128 x 128 JPEG files. Ten times the images may take "
        "a fifth more memory.",
        {f"Streaming {count:,} images": partial(stream, count) for count in IMAGE_COUNTS},
        write_images,
        lambda first: 1.2 * first,
    ),
    "judging_memory": Load(
        "`hyperspace evaluate` on 200,000 x 128 embeddings in 100 classes, with plots and report.",
        {f"Judging a .{kind} file": partial(evaluate, kind) for kind in ("npz", "parquet", "csv")},
        write_tables,
        lambda _: 3e9,
    ),
}
