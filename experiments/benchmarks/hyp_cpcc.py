"""HypCPCC beside the matrix products that a dense form of it needs, and a large tree's memory."""

import argparse
import multiprocessing
import resource
import tempfile

import jax
import numpy as np
from timing import report, seconds, spread

import hyperspace_jax as hx

METHOD = """
Forward and backward at batch 1,024 and 512 dimensions, on a tree of CIFAR-100's shape (121 nodes).
The yardstick is three `[nodes, batch] x [batch, dim]` products in one jitted call. The two take
turns; figures are the median of {rounds} warm rounds of 20 calls, with their range.

The large tree has 20,000 classes under 1,000 and then 50 groups. It trains `hypstructure:vectors`
for one epoch of 40,000 random rows at batch 512, in a process of its own. Its peak resident memory
includes the final evaluation and the plots.
"""


def train_large_tree() -> None:
    labels, random = np.arange(20_000), np.random.default_rng(0)
    tree = hx.LabelTree.from_paths([f"a{j // 400}/b{j // 20}/{j}" for j in labels], labels)
    data = {"y_train": np.tile(labels, 2), "y_val": labels}
    data |= {f"x{name[1:]}": random.normal(size=(len(y), 64)) for name, y in data.items()}
    overrides = {"epochs": 1, "batch_size": 512, "evaluation.probes": False}
    with tempfile.TemporaryDirectory() as workdir:
        hx.train(hx.get_config("hypstructure:vectors", overrides), workdir, data=data, tree=tree)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    rounds = parser.parse_args().rounds

    large = multiprocessing.get_context("spawn").Process(target=train_large_tree)
    large.start()
    large.join()
    if large.exitcode:
        raise SystemExit("The large tree did not train.")
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024

    random = np.random.default_rng(0)
    tree = hx.LabelTree.from_paths([f"group {j // 5}/{j}" for j in range(100)], range(100))
    rows = jax.device_put(random.normal(size=(3, 1024, 512)).astype("f") / 512**0.5)
    embeddings, labels = rows[0], jax.device_put(random.integers(100, size=1024))
    pairs = [(jax.device_put(random.normal(size=(121, 1024)).astype("f")), x) for x in rows]
    loss = jax.jit(jax.value_and_grad(hx.losses.hyp_cpcc))
    products = jax.jit(lambda pairs: [jax.numpy.dot(a, b, precision="highest") for a, b in pairs])

    def milliseconds(work):
        return 1000 * np.mean([seconds(work) for _ in range(20)])

    first_call = seconds(lambda: loss(embeddings, labels, tree))
    products(pairs)
    ours, yardstick = [], []
    for _ in range(rounds):
        ours.append(milliseconds(lambda: loss(embeddings, labels, tree)))
        yardstick.append(milliseconds(lambda: products(pairs)))
    row = {
        "HypCPCC, ms": spread(ours, ".2f"),
        "three products, ms": spread(yardstick, ".2f"),
        "ratio": spread(np.divide(ours, yardstick), ".2f"),
        "first call": f"{first_call:.1f} s",
        "20,000 classes, peak memory": f"{peak / 1e9:.2f} GB",
    }
    report("HypCPCC's speed and memory", METHOD.format(rounds=rounds), [row])


if __name__ == "__main__":
    main()
