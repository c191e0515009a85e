"""A layer from one Poincaré ball to another."""

from __future__ import annotations

import jax
import jax.numpy as jnp
from flax import nnx

from hyperspace_jax.errors import require
from hyperspace_jax.geometry import sphere
from hyperspace_jax.geometry.euclidean import norm
from hyperspace_jax.geometry.numerics import odd_ratio
from hyperspace_jax.losses.hyperbolic import hyperbolic_logits

_ASYMPTOTIC = 20.0  # Past this, a factor of sinh can leave the asinh as a summand.


class HyperbolicLinear(nnx.Module):
    """The Poincaré fully connected layer of Shimizu et al. (ICLR 2021).

    Each output coordinate is set by the input's signed distance from a hyperplane. It takes and
    gives tangent vectors at the origin, so it is finite at any norm, and `poincare.expmap0` makes
    the paper's points of them. Its parameters are Euclidean, so any optimiser trains it.

    Args:
        in_features: The width of the inputs.
        out_features: The width of the outputs.
        c: Both balls have the curvature −c.
        rngs: For the first normals.

    Examples:
        >>> from flax import nnx
        >>> HyperbolicLinear(4, 2, rngs=nnx.Rngs(0))(jnp.ones((3, 4))).shape
        (3, 2)
    """

    def __init__(
        self, in_features: int, out_features: int, *, c: float = 1.0, rngs: nnx.Rngs
    ) -> None:
        require(c > 0, "c", c, "above 0")
        spread = (2 * in_features * out_features) ** -0.5  # The paper's.
        self.normals = nnx.Param(
            spread * jax.random.normal(rngs.params(), (out_features, in_features))
        )
        self.offsets, self.c = nnx.Param(jnp.zeros(out_features)), c

    def __call__(self, inputs: jax.Array) -> jax.Array:
        """From `[..., in_features]` to `[..., out_features]`."""
        root, rows = self.c**0.5, jnp.reshape(inputs, (-1, inputs.shape[-1]))
        v = root * hyperbolic_logits(rows, self.normals[...], self.offsets[...], self.c)
        largest = jnp.abs(v).max(axis=1, keepdims=True)
        excess = jax.lax.stop_gradient(jax.nn.relu(largest - _ASYMPTOTIC))
        w = (jnp.expm1(v - excess) - jnp.expm1(-v - excess)) / 2
        length = norm(w, keepdims=True)
        w *= odd_ratio(jnp.arcsinh, -1 / 6, length) + excess * sphere.inverse_length(length)
        return (w / (2 * root)).reshape(*inputs.shape[:-1], -1)
