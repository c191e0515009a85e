"""Scores from the nearest training examples."""

from collections.abc import Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from hyperspace_jax.errors import require
from hyperspace_jax.geometry import neighbors, sphere
from hyperspace_jax.ood.logits import WithHead, head_of
from hyperspace_jax.ood.passes import unit_rows
from hyperspace_jax.ood.protocol import FeatureBankScorer, Reference


class NearestNeighbor(FeatureBankScorer):
    """The distance to the k-th nearest training example, all at length 1 (Sun et al., 2022)."""

    stored: jax.Array
    k: int = struct.field(pytree_node=False)

    @classmethod
    def check(cls, options: Mapping[str, Any], rows: int, dim: int) -> tuple[str, ...]:
        require(0 < options["k"] <= rows, "k", options["k"], f"from 1 to the {rows} examples")
        return cls.needs

    @classmethod
    def fit(cls, reference: Reference, *, k: int = 50) -> Self:
        return cls(jnp.zeros(0), k).refilled(reference.features)

    def without_bank(self) -> Self:
        return self.replace(stored=self.stored[:0])

    def refilled(self, features: np.ndarray) -> Self:
        return self.replace(stored=jax.device_put(unit_rows(features)))

    def values_per_row(self, dim: int) -> int:
        return 4 * dim  # The search cuts its own blocks, and goes through the stored points once.

    def score(self, x: jax.Array) -> jax.Array:
        return neighbors.nearest(sphere.normalize(x), self.stored, k=self.k).distances[:, -1]


class NeighborGuide(WithHead, FeatureBankScorer):
    """−E · the mean of the k largest cos(z, z_i) · E_i (NNGuide; Park et al., 2023)."""

    stored: jax.Array
    k: int = struct.field(pytree_node=False)

    @classmethod
    def check(cls, options: Mapping[str, Any], rows: int, dim: int) -> tuple[str, ...]:
        NearestNeighbor.check(options, rows, dim)
        return cls.needs

    @classmethod
    def fit(cls, reference: Reference, *, k: int = 100) -> Self:
        return cls(*head_of(reference), jnp.zeros(0), k).refilled(reference.features)

    def without_bank(self) -> Self:
        return self.replace(stored=self.stored[:0])

    def refilled(self, features: np.ndarray) -> Self:
        head, stored = WithHead(self.weights, self.bias), unit_rows(features)
        stored *= head.over(WithHead.energy, features)[:, None]
        return self.replace(stored=jax.device_put(stored))

    def score(self, x: jax.Array) -> jax.Array:
        found = neighbors.nearest(
            sphere.normalize(x), self.stored, k=self.k, metric="inner_product"
        )
        return self.energy(x) * found.distances.mean(axis=1)
