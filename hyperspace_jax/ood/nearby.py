"""Scores from the nearest training examples."""

from collections.abc import Mapping
from typing import Any, Self

import jax
from flax import struct

from hyperspace_jax.errors import require
from hyperspace_jax.geometry import neighbors, sphere
from hyperspace_jax.ood.logits import WithHead
from hyperspace_jax.ood.passes import unit_rows
from hyperspace_jax.ood.protocol import DeviceScorer, Reference


class NearestNeighbor(DeviceScorer):
    """The distance to the k-th nearest training example, all at length 1 (Sun et al., 2022)."""

    stored: jax.Array
    k: int = struct.field(pytree_node=False)

    @classmethod
    def check(cls, options: Mapping[str, Any], rows: int, dim: int) -> tuple[str, ...]:
        require(0 < options["k"] <= rows, "k", options["k"], f"from 1 to the {rows} examples")
        return cls.needs

    @classmethod
    def fit(cls, reference: Reference, *, k: int = 50) -> Self:
        return cls(jax.device_put(unit_rows(reference.features)), k)

    def values_per_row(self, dim: int) -> int:
        return 4 * dim  # The search cuts its own blocks, and goes through the stored points once.

    def score(self, x: jax.Array) -> jax.Array:
        return neighbors.nearest(sphere.normalize(x), self.stored, k=self.k).distances[:, -1]


class NeighborGuide(WithHead):
    """−E · the mean of the k largest cos(z, z_i) · E_i (NNGuide; Park et al., 2023)."""

    stored: jax.Array
    k: int = struct.field(pytree_node=False)

    @classmethod
    def check(cls, options: Mapping[str, Any], rows: int, dim: int) -> tuple[str, ...]:
        NearestNeighbor.check(options, rows, dim)
        return cls.needs

    @classmethod
    def fit(cls, reference: Reference, *, k: int = 100) -> Self:
        head, stored = WithHead.fit(reference), unit_rows(reference.features)
        stored *= head.over(WithHead.energy, reference.features)[:, None]
        return cls(head.weights, head.bias, jax.device_put(stored), k)

    def score(self, x: jax.Array) -> jax.Array:
        found = neighbors.nearest(
            sphere.normalize(x), self.stored, k=self.k, metric="inner_product"
        )
        return self.energy(x) * found.distances.mean(axis=1)
