"""Scores from where an example lies among the head's weights, seen from the training mean μ."""

from collections.abc import Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
from flax import struct

from hyperspace_jax.errors import require
from hyperspace_jax.geometry import euclidean, sphere
from hyperspace_jax.ood.logits import WithHead, head_of
from hyperspace_jax.ood.protocol import Reference

_NEAREST = 1e-12  # An example at the mean counts as this far from it.


class BoundaryDistance(WithHead):
    """−mean over j ≠ y of |l_y − l_j| / |w_y − w_j|, over |z − μ| (fDBD; Liu and Qin, 2024).

    y is the predicted class. A class with the same weights has no boundary with it, and adds 0.
    """

    mean: jax.Array

    @classmethod
    def fit(cls, reference: Reference) -> Self:
        return cls(*head_of(reference), _mean_of(reference))

    def score(self, x: jax.Array) -> jax.Array:
        logits = self.logits(x)
        # A stored table of these would grow with the square of the number of classes.
        apart = euclidean.pairwise_distance(self.weights[logits.argmax(axis=1)], self.weights)
        gaps = logits.max(axis=1, keepdims=True) - logits
        typical = jnp.sum(gaps * sphere.inverse_length(apart), axis=1) / (len(self.bias) - 1)
        return -typical / jnp.maximum(euclidean.distance(x, self.mean), _NEAREST)


class NeuralCollapse(WithHead):
    """−w_y · (z − μ) / |z − μ| − α Σ|z|, for the predicted class y (NCI; Liu and Qin, 2025)."""

    mean: jax.Array
    alpha: float = struct.field(pytree_node=False)

    @classmethod
    def check(cls, options: Mapping[str, Any], rows: int, dim: int) -> tuple[str, ...]:
        require(options["alpha"] >= 0, "alpha", options["alpha"], "at least 0")
        return cls.needs

    @classmethod
    def fit(cls, reference: Reference, *, alpha: float = 0.01) -> Self:
        return cls(*head_of(reference), _mean_of(reference), alpha)

    def score(self, x: jax.Array) -> jax.Array:
        along = jnp.sum(sphere.normalize(x - self.mean) * self.weights[self.predict(x)], axis=1)
        return -along - self.alpha * jnp.abs(x).sum(axis=1)


def _mean_of(reference: Reference) -> jax.Array:
    return jnp.asarray(reference.features.mean(axis=0, dtype=float), jnp.float32)
