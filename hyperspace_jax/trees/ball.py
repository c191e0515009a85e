"""The Poincaré ball in which embeddings are compared with a label tree."""

import dataclasses

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from hyperspace_jax.geometry import poincare


@dataclasses.dataclass(frozen=True)
class Ball:
    """How embeddings, taken as tangent vectors, sit in the Poincaré ball."""

    curvature: float | None = None
    typical_norm: float = 0.5
    max_norm: float | None = None

    def curvature_for(self, embeddings: ArrayLike) -> jax.Array:
        """The given c, or the one at which √c |v| has the root mean square `typical_norm`."""
        if self.curvature is not None:
            return jnp.asarray(self.curvature, jnp.float32)
        return poincare.curvature_for(embeddings, self.typical_norm)
