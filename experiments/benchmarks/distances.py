"""All Poincaré distances, beside geoopt and hyperbolix."""

from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from benchmarks.timing import Benchmark, Work, torch_beside_jax
from scipy.spatial.distance import cdist

import hyperspace_jax as hx

COLUMNS, DIM = 1024, 128
_GEOOPT_ROWS = 8  # It broadcasts to [rows, columns, dim], which is fastest while that fits a cache.


class Kind(NamedTuple):
    longest: float  # Lengths are spread evenly up to this.
    spread: float  # About the angle between an example and its class's centre.


def tangents(kind: Kind, rows: int) -> list[np.ndarray]:
    """Two sets from one mixture of 100 classes."""
    random = np.random.default_rng(0)
    centres, sets = random.normal(size=(100, DIM)), []
    for count in (rows, COLUMNS):
        drawn = centres[random.integers(100, size=count)] + random.normal(
            0, kind.spread, (count, DIM)
        )
        lengths = random.uniform(0, kind.longest, (count, 1))
        sets.append((drawn * lengths / np.linalg.norm(drawn, axis=1, keepdims=True)).astype("f"))
    return sets


def in_float64(kind: Kind, rows: int) -> np.ndarray:
    """The textbook formula, which float64 holds to 1e-9 at these lengths."""
    points, rooms = [], []
    for vectors in tangents(kind, rows):
        lengths = np.linalg.norm(vectors.astype(float), axis=1, keepdims=True)
        points.append(vectors * np.tanh(lengths) / lengths)
        rooms.append(np.cosh(lengths) ** -2)
    return np.arccosh(1 + 2 * cdist(*points, "sqeuclidean") / (rooms[0] * rooms[1].T))


def ours(kind: Kind, rows: int) -> Work:
    distances = jax.jit(hx.geometry.poincare.pairwise_distance_from_tangents)
    return partial(distances, *jax.device_put(tangents(kind, rows)))


def with_geoopt(kind: Kind, rows: int) -> Work:
    torch = torch_beside_jax()
    import geoopt

    ball, (u, v) = geoopt.PoincareBall(), map(torch.tensor, tangents(kind, rows))

    @torch.no_grad()
    def distances():
        x, y = ball.expmap0(u), ball.expmap0(v)
        return torch.cat([ball.dist(part[:, None], y) for part in x.split(_GEOOPT_ROWS)])

    return distances


def with_hyperbolix(kind: Kind, rows: int) -> Work:
    from hyperbolix.manifolds import Poincare

    ball = Poincare()

    @jax.jit
    def distances(u, v):
        x, y = map(jax.vmap(lambda vector: ball.expmap_0(vector, 1.0)), (u, v))
        return jax.vmap(lambda a: jax.vmap(lambda b: ball.dist(a, b, 1.0))(y))(x)

    return partial(distances, *jax.device_put(tangents(kind, rows)))


def benchmark(
    title: str, method: str, kind: Kind, sizes: tuple[int, ...], targets: dict
) -> Benchmark:
    return Benchmark(
        title=title,
        method=method,
        ours=partial(ours, kind),
        peers={"geoopt": partial(with_geoopt, kind), "hyperbolix": partial(with_hyperbolix, kind)},
        unit="examples",
        sizes=sizes,
        targets=targets,
        tolerance=1e-4,
        exact=partial(in_float64, kind),
    )


BENCHMARKS = {
    "poincare": benchmark(
        "All Poincaré distances",
        "From each point to 1,024 others, at 128 dimensions. All start from the same tangent "
        "vectors, as a network gives them: 100 classes, 0.1 rad wide, with lengths up to 3. Errors "
        "are from the formula in float64.",
        Kind(3, 0.1),
        (1024, 10_240),
        {1024: 2},
    ),
    "poincare_far": benchmark(
        "Poincaré distances near the edge", "Lengths up to 6.", Kind(6, 0.1), (1024,), {}
    ),
    "poincare_close": benchmark(
        "Poincaré distances with near duplicates",
        "Classes 0.001 rad wide. Any two directions within about 0.02 rad double our matmuls.",
        Kind(3, 0.001),
        (1024,),
        {},
    ),
}
