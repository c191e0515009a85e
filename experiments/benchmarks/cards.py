"""Losses and search as they are used on a GPU, beside PyTorch on the same card."""

import dataclasses
from functools import partial

import jax
import numpy as np
from benchmarks import losses
from benchmarks.timing import Benchmark, Work, torch_beside_jax

import hyperspace_jax as hx

QUERIES, NEIGHBORS = 3000, 50


def stored_and_queries(rows: int) -> tuple[np.ndarray, np.ndarray]:
    values = np.random.default_rng(0).standard_normal((rows + QUERIES, 512), np.float32)
    return values[:rows], values[rows:]


def our_search(rows: int) -> Work:
    search = jax.jit(lambda stored, x: hx.geometry.neighbors.nearest(x, stored, k=NEIGHBORS)[0])
    return partial(search, *jax.device_put(stored_and_queries(rows)))


def their_search(rows: int) -> Work:
    torch = torch_beside_jax()
    stored, queries = map(torch.tensor, stored_and_queries(rows))

    def search():
        partial_squares = torch.addmm((stored**2).sum(dim=1), queries, stored.T, alpha=-2)
        least = partial_squares.topk(NEIGHBORS, largest=False).values
        return (least + (queries**2).sum(dim=1, keepdim=True)).sqrt()

    return search


def values_only(side, size: int) -> Work:
    """In bfloat16, single entries of a gradient are too noisy to compare. They are still made."""
    work = side(size)
    return lambda: jax.block_until_ready(work())[0]


def with_autocast(side, size: int) -> Work:
    torch = torch_beside_jax()
    return torch.autocast(torch.get_default_device().type, torch.bfloat16)(side(size))


def margin_loss(name: str, title: str) -> Benchmark:
    return dataclasses.replace(
        losses.BENCHMARKS["arcface"],
        title=title,
        ours=partial(losses.class_loss, name),
        peers={losses.PEER: partial(losses.their_margin_loss, name)},
        sizes=(105_750,),
        targets={105_750: 3},
    )


def in_bfloat16(name: str, title: str) -> Benchmark:
    theirs = partial(with_autocast, partial(losses.their_margin_loss, name))
    return dataclasses.replace(
        margin_loss(name, f"{title} in bfloat16"),
        method='The same with `precision="bfloat16"`, beside autocast. The losses are compared.',
        ours=partial(values_only, partial(losses.class_loss, name, precision="bfloat16")),
        peers={losses.PEER: partial(values_only, theirs)},
        tolerance=2e-2,
    )


BENCHMARKS = {
    "arcface": margin_loss("arcface", "ArcFace"),
    "arcface_bfloat16": in_bfloat16("arcface", "ArcFace"),
    "cosface_bfloat16": in_bfloat16("cosface", "CosFace"),
    "search": Benchmark(
        title="Neighbour search",
        method="The 50 nearest of Gaussian points with 512 columns, for 3,000 queries, in full "
        "float32. Both sides have all points on the device.",
        ours=our_search,
        peers={"matmul and topk": their_search},
        unit="stored points",
        sizes=(50_000,),
        targets={50_000: 1},
        tolerance=1e-4,
    ),
}
