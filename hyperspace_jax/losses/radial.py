"""DistArc: classes on spheres of many radii (Chiranjeev et al., "HyperSpaceX", ECCV 2024)."""

from __future__ import annotations

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from hyperspace_jax.geometry import sphere
from hyperspace_jax.geometry.euclidean import norm
from hyperspace_jax.geometry.numerics import as_floats, inner_products
from hyperspace_jax.losses import conventions, negatives
from hyperspace_jax.losses.classes import checked, of_label
from hyperspace_jax.losses.conventions import Angle, with_checks
from hyperspace_jax.registry.limits import NotNegative

Radii = ArrayLike | Sequence[float]

PAPER_RADII = (10.0, 20.0, 30.0, 40.0, 50.0, 60.0, 70.0, 80.0, 90.0, 100.0)
FORMS = ("paper", "softmax")

# The gradient of cos φ grows as 1 / |p − x|. Within this fraction of the radius, cos φ fades to 0.
_RESULTANT_FLOOR = 0.01


@with_checks
def distarc(
    embeddings: ArrayLike,
    weights: ArrayLike,
    labels: ArrayLike,
    *,
    radii: Radii = PAPER_RADII,
    margin: Angle | jax.Array = 0.5,
    scale: NotNegative = 1.0,
    distance_weight: NotNegative = 0.005,
    resultant_weight: NotNegative = 1.0,
    form: str = "paper",
    precision: str = "float32",
) -> jax.Array:
    """Draws each embedding x to its class's proxy p_j = r_j w_j / |w_j|.

    With θ_j the angle between x and w_j, δ_j = |x − p_j|², and φ the angle at the true proxy in
    the triangle of the origin, x and that proxy:

        top   = s cos(θ_y + m) + a cos φ − λ δ_y
        other = Σ_{j≠y} exp(s cos θ_j − λ δ_j)
        form="paper":    loss = log(exp(s cos(θ_y + m)) + other) − top
        form="softmax":  loss = log(exp(top) + other) − top

    The first form is the authors' code. It is no softmax and can be negative. As there,
    cos(θ + m) has no fallback past π. Our one departure is the floor under |p_y − x| in cos φ.

    Args:
        embeddings: `[batch, dim]`, of any float type, not normalised.
        weights: `[classes, dim]`. Only their directions count.
        labels: `[batch]` integers in `[0, classes)`.
        radii: Positive radii of the spheres. Class j takes sphere j mod `len(radii)`.
        margin: m, in radians.
        scale: s.
        distance_weight: λ.
        resultant_weight: a.
        form: "paper" or "softmax".
        precision: "bfloat16" speeds up the large matrix product on an accelerator.

    Returns:
        `[batch]` losses, in float32 or wider. A label out of range gives NaN.

    Examples:
        >>> distarc(jnp.array([[9.0, 0.0]]), jnp.eye(2), jnp.array([0]), radii=(10, 20)).shape
        (1,)
    """
    if form not in FORMS:
        raise ValueError(f'form must be "paper" or "softmax", but is {form!r}.')
    embeddings, weights, labels = checked(embeddings, weights, labels)
    direction = sphere.normalize(of_label(weights, labels))
    radius = of_label(_class_radii(radii, weights), labels)

    # The true class is worked out from differences, which stay exact close to the proxy.
    resultant = radius[..., None] * direction - embeddings
    floored_length = jnp.maximum(norm(resultant), _RESULTANT_FLOOR * radius)
    cos_phi = jnp.sum(resultant * direction, axis=-1) * sphere.inverse_length(floored_length)
    angular = scale * jnp.cos(
        sphere.angle(embeddings, direction) + conventions.at_most(margin, jnp.pi)
    )
    top = angular + resultant_weight * cos_phi - distance_weight * jnp.sum(resultant**2, axis=-1)

    length, class_radii = norm(embeddings), _class_radii(radii, weights)
    factors = negatives.Form(
        row_gain=scale * sphere.inverse_length(length),
        class_gain=2 * distance_weight * class_radii,
        class_bias=-distance_weight * class_radii**2,
        unit_weights=True,
    )
    shift = -distance_weight * length**2 - top
    others = negatives.of(embeddings, weights, labels, factors, precision).logsumexp(shift)
    return jnp.logaddexp(others, angular - top if form == "paper" else 0)


def distarc_proxies(weights: ArrayLike, *, radii: Radii = PAPER_RADII) -> jax.Array:
    """`[classes, dim]`: each class's point on its sphere.

    Args:
        weights: `[classes, dim]`. Only their directions count.
        radii: The spheres' radii. Class j takes sphere j mod `len(radii)`.

    Returns:
        `[classes, dim]` proxies.

    Examples:
        >>> distarc_proxies(jnp.eye(2), radii=(10, 20)).tolist()
        [[10.0, 0.0], [0.0, 20.0]]
    """
    (weights,) = as_floats(weights)
    return _class_radii(radii, weights)[:, None] * sphere.normalize(weights)


def distarc_logits(
    embeddings: ArrayLike,
    weights: ArrayLike,
    *,
    radii: Radii = PAPER_RADII,
    scale: float = 1.0,
    distance_weight: float = 0.005,
) -> jax.Array:
    """`[batch, classes]` of s cos θ_j − λ δ_j. Their softmax gives class probabilities.

    Args:
        embeddings: `[batch, dim]`, of any float type.
        weights: `[classes, dim]`. Only their directions count.
        radii: The spheres' radii. Class j takes sphere j mod `len(radii)`.
        scale: s.
        distance_weight: λ.

    Returns:
        `[batch, classes]` logits.

    Examples:
        >>> logits = distarc_logits(jnp.array([[10.0, 0.0]]), jnp.eye(2), radii=(10,))
        >>> [round(x, 4) for x in logits[0].tolist()]
        [1.0, -1.0]
    """
    embeddings, weights = as_floats(embeddings, weights)
    class_radii = _class_radii(radii, weights)
    length = norm(embeddings, keepdims=True)
    along = inner_products(embeddings, sphere.normalize(weights))
    squared_resultants = length**2 - 2 * class_radii * along + class_radii**2
    return scale * sphere.inverse_length(length) * along - distance_weight * squared_resultants


def distarc_predict(
    embeddings: ArrayLike, weights: ArrayLike, *, radii: Radii = PAPER_RADII
) -> jax.Array:
    """`[batch]`: the class with the smallest resultant |x − p_j|, as in the paper.

    Args:
        embeddings: `[batch, dim]`, of any float type.
        weights: `[classes, dim]`. Only their directions count.
        radii: The spheres' radii. Class j takes sphere j mod `len(radii)`.

    Returns:
        `[batch]` class indices.

    Examples:
        >>> same_direction = jnp.array([[1.0, 0.0], [1.0, 0.0]])
        >>> distarc_predict(jnp.array([[18.0, 1.0]]), same_direction, radii=(10, 20)).tolist()
        [1]
    """
    return jnp.argmax(nearness(embeddings, weights, radii), axis=-1)


def nearness(embeddings: ArrayLike, weights: ArrayLike, radii: Radii) -> jax.Array:
    """`[batch, classes]` of −|x − p_j|²."""
    return distarc_logits(embeddings, weights, radii=radii, scale=0.0, distance_weight=1.0)


def _class_radii(radii: Radii, weights: jax.Array) -> jax.Array:
    spheres = jnp.atleast_1d(jnp.asarray(radii, jnp.promote_types(weights.dtype, jnp.float32)))
    if spheres.ndim != 1 or not spheres.size:
        raise ValueError(f"radii must list one radius per sphere, but has shape {spheres.shape}.")
    return spheres if len(spheres) == len(weights) else radii_of(jnp.arange(len(weights)), spheres)


def radii_of(classes: jax.Array, spheres: jax.Array) -> jax.Array:
    return spheres[classes % len(spheres)]
