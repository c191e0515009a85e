"""The pair losses with their gradients, beside pytorch-metric-learning."""

from functools import partial
from pathlib import Path

import jax
import numpy as np
from benchmarks.losses import PEER
from benchmarks.timing import Benchmark, Work, torch_beside_jax

import hyperspace_jax as hx

# With our defaults, which are those of their version 2.
THEIRS = {
    "contrastive": ("ContrastiveLoss", {"pos_margin": 0, "neg_margin": 1}),
    "triplet": ("TripletMarginLoss", {"margin": 0.05}),
    "multi_similarity": ("MultiSimilarityLoss", {"alpha": 2, "beta": 50, "base": 0.5}),
    "circle": ("CircleLoss", {"margin": 0.4, "gamma": 80}),
    "ntxent": ("NTXentLoss", {"temperature": 0.07}),
}


def in_classes(rows: int, per_class: int = 4) -> tuple[np.ndarray, np.ndarray]:
    random, labels = np.random.default_rng(0), np.arange(rows) // per_class
    centres = 0.3 * random.normal(size=(labels[-1] + 1, 128))
    return (centres[labels] + random.normal(size=(rows, 128))).astype("f"), labels


def ours(name: str, rows: int, per_class: int = 4) -> Work:
    step = jax.jit(jax.value_and_grad(getattr(hx.losses, name)))
    return partial(step, *jax.device_put(in_classes(rows, per_class)))


def theirs(name: str, rows: int) -> Work:
    torch = torch_beside_jax()
    from pytorch_metric_learning import losses

    embeddings, labels = map(torch.tensor, in_classes(rows))
    kind, options = THEIRS[name]
    loss = getattr(losses, kind)(**options)
    embeddings.requires_grad_()

    def step():
        value = loss(embeddings, labels)
        return value.detach(), torch.autograd.grad(value, embeddings)

    return step


def all_triplets(per_class: int, _: Path) -> None:
    jax.block_until_ready(ours("triplet", 8192, per_class)())


BENCHMARKS = {
    name: Benchmark(
        title=f"The {name.replace('_', '-')} loss",
        method="The loss and its gradient, at 128 dimensions and 4 examples a class.",
        ours=partial(ours, name),
        peers={PEER: partial(theirs, name)},
        unit="examples",
        sizes=(1024, 2048),
        targets={1024: 5 if name == "triplet" else 2},
        # Rounding moves a few terms across a hinge, and each moves a gradient by its own share.
        tolerance=2e-2 if name in ("contrastive", "triplet") else 1e-3,
    )
    for name in THEIRS
}
