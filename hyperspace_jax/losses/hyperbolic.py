"""A linear classifier in the Poincaré ball, which needs no Riemannian optimiser."""

from __future__ import annotations

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from hyperspace_jax.geometry import sphere
from hyperspace_jax.geometry.euclidean import norm
from hyperspace_jax.geometry.numerics import as_floats, odd_ratio
from hyperspace_jax.geometry.tangents import curvature_root
from hyperspace_jax.losses import any_logits
from hyperspace_jax.losses.classes import checked
from hyperspace_jax.losses.conventions import with_checks
from hyperspace_jax.losses.products import products

_ASYMPTOTIC = 25.0  # Past this, a factor of cosh t can leave the asinh as a summand.


def hyperbolic_logits(
    embeddings: ArrayLike,
    normals: ArrayLike,
    offsets: ArrayLike,
    c: ArrayLike = 1.0,
    *,
    precision: str = "float32",
) -> jax.Array:
    """Each point's signed distance from each class's hyperplane, times 2 |a_k|.

        logit_k = (2 |a_k| / √c) asinh(sinh t cos θ_k cosh 2√c r_k − cosh t sinh 2√c r_k)

    Here t = 2√c |v|, and θ_k is the angle between v and a_k (Shimizu et al., ICLR 2021). It stays
    finite at any length of v.

    Args:
        embeddings: `[batch, dim]` tangent vectors v at the origin, of any float type.
        normals: `[classes, dim]`, a.
        offsets: `[classes]`, r. A hyperplane crosses its normal at the tangent length r.
        c: The ball's curvature is −c.
        precision: "bfloat16" rounds the factors of the product, for speed.

    Returns:
        `[batch, classes]`, in float32 or wider.

    Examples:
        >>> point, normal = jnp.array([[3.0, 0.0]]), jnp.array([[1.0, 0.0]])
        >>> round(float(hyperbolic_logits(point, normal, jnp.array([1.0]))[0, 0]), 3)
        8.0
    """
    v, normals, offsets = as_floats(embeddings, normals, offsets)
    _check(normals, offsets)
    root, lengths = curvature_root(c, v), norm(normals)
    t, r = 2 * root * norm(v, keepdims=True), 2 * root * offsets
    along = products(v, normals, precision) * sphere.inverse_length(lengths)
    side = 2 * root * odd_ratio(jnp.tanh, -1 / 3, t) * along * jnp.cosh(r) - jnp.sinh(r)
    excess = jax.lax.stop_gradient(jax.nn.relu(t - _ASYMPTOTIC))
    return 2 * lengths / root * (jnp.arcsinh(jnp.cosh(t - excess) * side) + jnp.sign(side) * excess)


@with_checks
def hyperbolic_softmax(
    embeddings: ArrayLike,
    normals: ArrayLike,
    labels: ArrayLike,
    *,
    offsets: ArrayLike | None = None,
    c: ArrayLike = 1.0,
    precision: str = "float32",
) -> jax.Array:
    """Cross-entropy on `hyperbolic_logits`. With no `offsets`, each hyperplane holds the origin.

    Args:
        embeddings: `[batch, dim]` tangent vectors at the origin, of any float type.
        normals: `[classes, dim]`, the hyperplanes' normals.
        labels: `[batch]` integers in `[0, classes)`.
        offsets: `[classes]`, as for `hyperbolic_logits`.
        c: The ball's curvature is −c.
        precision: "bfloat16" speeds up the large matrix product on an accelerator.

    Returns:
        `[batch]` losses, in float32 or wider. A label out of range gives NaN.

    Examples:
        >>> embeddings, weights, labels = jnp.ones((4, 2)), jnp.eye(2), jnp.array([0, 0, 1, 1])
        >>> hyperbolic_softmax(embeddings, weights, labels).shape
        (4,)
    """
    embeddings, normals, labels = checked(embeddings, normals, labels)
    offsets = jnp.zeros(len(normals), embeddings.dtype) if offsets is None else jnp.asarray(offsets)
    _check(normals, offsets)
    return any_logits.cross_entropy(
        lambda x, part: hyperbolic_logits(x, part[0], part[1], c, precision=precision),
        embeddings,
        (normals, offsets),
        labels,
        cost=4,
    )


def _check(normals: jax.Array, offsets: jax.Array) -> None:
    if normals.ndim != 2 or offsets.shape != normals.shape[:1]:
        raise ValueError(
            f"normals and offsets must be [classes, dim] and [classes], but have shapes "
            f"{normals.shape} and {offsets.shape}."
        )
