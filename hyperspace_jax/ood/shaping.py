"""Changes to the features that any detector can make before it fits and scores."""

import warnings
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from hyperspace_jax.distributed import blocks

# Each kind's default percentile, as in OpenOOD.
PERCENTILES = {"react": 90.0, "ash_b": 90.0, "ash_p": 90.0, "ash_s": 90.0, "scale": 85.0}
# Signed features can make the exponent of ASH-S and SCALE as large as they like.
_LARGEST_EXPONENT = 30.0


class Shaper(struct.PyTreeNode):
    """ReAct (Sun et al., 2021), ASH (Djurisic et al., 2023) or SCALE (Xu et al., 2024)."""

    cap: np.ndarray  # ReAct's.
    kind: str = struct.field(pytree_node=False)
    top: int = struct.field(pytree_node=False)  # How many entries of a vector the others look at.

    @classmethod
    def fit(cls, features: np.ndarray, kind: str, percentile: float | None) -> Self:
        if features.min() < 0:
            warnings.warn(
                "ReAct, ASH and SCALE assume features that are never negative, as after a ReLU. "
                "These are signed, so their scores may be poor.",
                stacklevel=2,
            )
        percentile = PERCENTILES[kind] if percentile is None else percentile
        cap = np.percentile(features, percentile) if kind == "react" else 0
        dim = features.shape[1]
        return cls(np.asarray(cap, np.float32), kind, max(dim - round(dim * percentile / 100), 1))

    def all(self, x: np.ndarray) -> np.ndarray:
        """`apply` for any number of examples."""
        size = blocks.size_for(len(x), 16 * x.shape[1])
        return blocks.map_rows(Shaper.apply, self, x, size=size)

    def apply(self, x: jax.Array) -> jax.Array:
        if self.kind == "react":
            return jnp.minimum(x, self.cap)
        largest, where = jax.lax.top_k(x, self.top)
        total, top_total = x.sum(axis=1, keepdims=True), largest.sum(axis=1, keepdims=True)
        exponent = total / jnp.where(top_total == 0, 1, top_total)
        gain = jnp.exp(jnp.minimum(exponent, _LARGEST_EXPONENT))
        if self.kind == "scale":
            return x * gain
        kept = {"ash_b": total / self.top, "ash_p": largest, "ash_s": largest * gain}[self.kind]
        return jnp.zeros_like(x).at[jnp.arange(len(x))[:, None], where].set(kept)
