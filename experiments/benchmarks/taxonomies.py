"""The time to a MAP of 0.9 on WordNet's mammals in five dimensions, beside gensim and geoopt."""

import time
from collections.abc import Iterator

import numpy as np
from reporting import machine

import hyperspace_jax as hx
from hyperspace_jax.metrics.reconstruction import ranked_ancestors
from hyperspace_jax.trees.graph import Graph, pairs_of

TARGET, OUR_EPOCHS, MOST_SECONDS, DIM, NEGATIVES = 0.9, 60, 75, 5, 50
METHOD = f"""
## The time to a MAP of {TARGET}

`python experiments/graphs.py speed`, one run each. Ours is a whole first call of {OUR_EPOCHS}
epochs, with its compiling and its evaluation. The peers' times leave out the evaluation, which
follows every ten epochs, and they stop after {MOST_SECONDS} s. Both have the paper's loss, in
float64. geoopt has {NEGATIVES} negatives, and Riemannian Adam at 0.1 on batches of 512. gensim has
its defaults, since with that many negatives ten epochs took it over five minutes.
"""


def gensim(graph: Graph) -> Iterator[np.ndarray]:
    from gensim.models.poincare import PoincareModel

    model = PoincareModel(pairs_of(graph.ancestors).tolist(), size=DIM)
    while True:
        model.train(10, print_every=10**9)
        yield model.kv.vectors[[model.kv.key_to_index[at] for at in range(len(graph.names))]]


def geoopt(graph: Graph) -> Iterator[np.ndarray]:
    import geoopt
    import torch

    torch.manual_seed(0)
    size, ball = len(graph.names), geoopt.PoincareBall()
    start = torch.empty(size, DIM, dtype=torch.float64).uniform_(-1e-3, 1e-3)
    points = geoopt.ManifoldParameter(start, manifold=ball)
    optimizer = geoopt.optim.RiemannianAdam([points], 0.1)
    pairs = torch.tensor(pairs_of(graph.ancestors)).long()
    is_related = torch.tensor(graph.ancestors.toarray() | np.eye(size, dtype=bool))
    while True:
        for batch in (b for _ in range(10) for b in pairs[torch.randperm(len(pairs))].split(512)):
            nodes, others = batch[:, :1], torch.randint(size, (len(batch), NEGATIVES))
            logits = -ball.dist(points[nodes], points[torch.cat([batch[:, 1:], others], 1)])
            left_out = torch.nn.functional.pad(is_related[nodes, others], (1, 0))
            optimizer.zero_grad()
            (-logits.masked_fill(left_out, -torch.inf).log_softmax(1)[:, 0].mean()).backward()
            optimizer.step()
        yield points.detach().numpy()


def timed(graph: Graph, stages: Iterator[np.ndarray]) -> dict[str, float]:
    taken = best = 0.0
    while best < TARGET and taken < MOST_SECONDS:
        start, points = time.perf_counter(), next(stages)
        taken += time.perf_counter() - start
        lengths = np.linalg.norm(points, axis=1, keepdims=True)
        tangents = np.arctanh(lengths) * points / lengths
        found = ranked_ancestors(tangents, graph.ancestors, graph.ancestors, "poincare")
        best = max(best, found["map"])
    return {"seconds": taken, "map": best}


def race() -> dict:
    embed, graph = hx.embed_graph, Graph.of("mammals")  # No side's imports are timed.
    import geoopt as _  # noqa: F401

    start = time.perf_counter()
    found = embed("mammals", dim=DIM, epochs=OUR_EPOCHS, progress=False).results["map"]
    sides = {"ours": {"seconds": time.perf_counter() - start, "map": found}}
    sides |= {peer.__name__: timed(graph, peer(graph)) for peer in (geoopt, gensim)}
    return {"machine": machine(), "sides": sides}


def rows(record: dict) -> list[dict[str, str]]:
    ours = record["sides"]["ours"]["seconds"]
    return [
        {
            "side": name,
            "time": f"{side['seconds']:.1f} s",
            "best MAP": f"{side['map']:.3f}",
            "times ours": "over " * (side["map"] < TARGET) + f"{side['seconds'] / ours:.1f}",
            "on": record["machine"],
        }
        for name, side in record["sides"].items()
    ]
