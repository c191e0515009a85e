"""Losses with their gradients, beside pytorch-metric-learning and beside their bare matmuls."""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from benchmarks.timing import Benchmark, Work, torch_beside_jax

import hyperspace_jax as hx

PEER = "pytorch-metric-learning"
BATCH = DIM = 512
_dot = partial(jnp.einsum, precision="highest")


def with_weights(classes: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    random = np.random.default_rng(0)
    weights = random.normal(size=(classes, DIM)).astype("f") / DIM**0.5
    labels = random.integers(classes, size=BATCH)
    return random.normal(size=(BATCH, DIM)).astype("f"), weights, labels


def labelled(rows: int, dim: int) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(0)
    return random.normal(size=(rows, dim)).astype("f") / dim**0.5, random.integers(100, size=rows)


def class_loss(name: str, classes: int, **options: str) -> Work:
    loss = partial(getattr(hx.losses, name), **options)
    step = jax.jit(jax.value_and_grad(lambda *arrays: loss(*arrays).mean(), argnums=(0, 1)))
    return partial(step, *jax.device_put(with_weights(classes)))


def their_margin_loss(name: str, classes: int) -> Work:
    torch = torch_beside_jax()
    from pytorch_metric_learning.losses import ArcFaceLoss, CosFaceLoss

    embeddings, weights, labels = map(torch.tensor, with_weights(classes))
    kind, margin = (ArcFaceLoss, math.degrees(0.5)) if name == "arcface" else (CosFaceLoss, 0.35)
    loss = kind(classes, DIM, margin=margin, scale=64)
    loss.W.data = weights.T.contiguous()
    embeddings.requires_grad_()

    def step():
        value = loss(embeddings, labels)
        of_embeddings, of_weights = torch.autograd.grad(value, (embeddings, loss.W))
        return value.detach(), (of_embeddings, of_weights.T)

    return step


def class_matmuls(classes: int) -> Work:
    @jax.jit
    def step(embeddings, weights):
        logits = _dot("bd,cd->bc", embeddings, weights)
        return _dot("bc,cd->bd", logits, weights), _dot("bc,bd->cd", logits, embeddings)

    return partial(step, *jax.device_put(with_weights(classes)[:2]))


def supcon(rows: int) -> Work:
    step = jax.jit(jax.value_and_grad(hx.losses.supcon))
    return partial(step, *jax.device_put(labelled(rows, 128)))


def their_supcon(rows: int) -> Work:
    torch = torch_beside_jax()
    from pytorch_metric_learning.losses import SupConLoss

    embeddings, labels = map(torch.tensor, labelled(rows, 128))
    loss = SupConLoss(temperature=0.1)
    embeddings.requires_grad_()

    def step():
        value = loss(embeddings, labels)
        return value.detach(), torch.autograd.grad(value, embeddings)

    return step


def hyp_cpcc(rows: int) -> Work:
    tree = hx.LabelTree.from_paths([f"group {j // 5}/{j}" for j in range(100)], range(100))
    step = jax.jit(jax.value_and_grad(hx.losses.hyp_cpcc))
    return partial(step, *jax.device_put(labelled(rows, DIM)), tree)


def node_matmuls(rows: int) -> Work:
    random = np.random.default_rng(0)
    shapes = [((121, rows), (rows, DIM))] * 3
    pairs = [[random.normal(size=shape).astype("f") for shape in pair] for pair in shapes]
    step = jax.jit(lambda pairs: [_dot("nb,bd->nd", *pair) for pair in pairs])
    return partial(step, jax.device_put(pairs))


def beside_matmuls(name: str, title: str) -> Benchmark:
    return Benchmark(
        title=title,
        method="As ArcFace. The yardstick is the three matmuls that any softmax needs.",
        ours=partial(class_loss, name),
        peers={"its three matmuls": class_matmuls},
        unit="classes",
        sizes=(10_575, 105_750),
        targets={10_575: 0.8},
        tolerance=None,
    )


BENCHMARKS = {
    "supcon": Benchmark(
        title="SupCon",
        method="The loss and its gradient, at 128 dimensions and 100 classes.",
        ours=supcon,
        peers={PEER: their_supcon},
        unit="examples",
        sizes=(1024, 10_240),
        targets={1024: 2},
        tolerance=1e-3,
    ),
    "arcface": Benchmark(
        title="ArcFace",
        method="The loss and its gradients for embeddings and weights, at batch 512 and 512 "
        "dimensions.",
        ours=partial(class_loss, "arcface"),
        peers={PEER: partial(their_margin_loss, "arcface")},
        unit="classes",
        sizes=(100, 10_575, 105_750),
        targets={100: 3, 10_575: 1.3},
        tolerance=1e-3,
    ),
    "distarc": beside_matmuls("distarc", "DistArc"),
    "virtual_softmax": beside_matmuls("virtual_softmax", "Virtual Softmax"),
    "hyp_cpcc": Benchmark(
        title="HypCPCC",
        method="The loss and its gradient, at 512 dimensions, on a tree of CIFAR-100's shape. The "
        "yardstick is the three `[nodes, rows] x [rows, dim]` products of a dense form.",
        ours=hyp_cpcc,
        peers={"its three matmuls": node_matmuls},
        unit="examples",
        sizes=(1024, 10_240),
        targets={1024: 0.25},
        tolerance=None,
    ),
}
