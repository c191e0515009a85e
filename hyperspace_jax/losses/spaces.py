"""The space in which a loss or a miner compares embeddings. Internal."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from hyperspace_jax.geometry import euclidean, lorentz, poincare, sphere
from hyperspace_jax.geometry.numerics import safe_sqrt
from hyperspace_jax.geometry.spaces import HYPERBOLIC
from hyperspace_jax.losses.products import products

METRICS = ("sphere", "euclidean", *HYPERBOLIC)


class Space(NamedTuple):
    """A metric space, whose comparisons take `[n, dim]` and `[m, dim]` points and give `[n, m]`."""

    metric: str
    c: ArrayLike
    precision: str

    @classmethod
    def of(
        cls, metric: str = "sphere", c: ArrayLike | None = None, precision: str = "float32"
    ) -> Self:
        if metric not in METRICS:
            raise ValueError(
                f'metric must be "sphere", "euclidean", "poincare" or "lorentz", but is {metric!r}.'
            )
        if c is not None and metric not in HYPERBOLIC:
            raise ValueError(f'c has no effect with metric="{metric}". Set metric="poincare".')
        if precision != "float32" and metric != "sphere":
            raise ValueError(f'precision must be "float32" with metric="{metric}", to be exact.')
        return cls(metric, 1.0 if c is None else c, precision)

    def points(self, embeddings: jax.Array) -> jax.Array:
        return sphere.normalize(embeddings) if self.metric == "sphere" else embeddings

    def similarities(self, x: jax.Array, y: jax.Array) -> jax.Array:
        return products(x, y, self.precision) if self.metric == "sphere" else -self.distances(x, y)

    def distances(self, x: jax.Array, y: jax.Array) -> jax.Array:
        if self.metric == "poincare":
            return poincare.pairwise_distance_from_tangents(x, y, self.c)
        if self.metric == "lorentz":
            return lorentz.pairwise_distance_from_tangents(x, y, self.c)
        if self.metric == "euclidean":
            return euclidean.pairwise_distance(x, y)
        squares = self.squared_distances(x, y)
        # Below this is the product's rounding error, which the root would turn into a gradient.
        noise = 16 * jnp.finfo(x.dtype).eps if self.precision == "float32" else 2**-8
        return safe_sqrt(jnp.where(squares < noise, 0, squares))

    def squared_distances(self, x: jax.Array, y: jax.Array) -> jax.Array:
        if self.metric == "sphere":
            return 2 - 2 * self.similarities(x, y)
        return self.distances(x, y) ** 2
