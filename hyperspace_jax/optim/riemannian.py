"""Adam and SGD for parameters that are points of a manifold, as Optax transformations."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import nnx

from hyperspace_jax.errors import UserError, listing, require
from hyperspace_jax.optim.manifolds import MANIFOLDS, Manifold

# From a manifold, a point, its gradient, its moments and the step's number, to a direction and the
# new moments. The first moment is a tangent vector.
Rule = Callable[[Manifold, jax.Array, jax.Array, Any, jax.Array], tuple[jax.Array, Any]]


class Point(nnx.Param):
    """A parameter whose last axis holds points. `fit` keeps it on its optimiser's manifold.

    Examples:
        >>> centers = Point(hx.geometry.poincare.expmap0(jnp.ones((10, 2))))
    """


class RiemannianState(NamedTuple):
    steps: jax.Array
    moments: tuple[Any, ...]  # Each is shaped as the parameters are.


def riemannian_adam(
    learning_rate: float | Callable[..., Any],
    *,
    manifold: str = "poincare",
    c: float = 1.0,
    b1: float = 0.9,
    b2: float = 0.999,
    eps: float = 1e-8,
) -> optax.GradientTransformation:
    """Riemannian Adam (Bécigneul and Ganea, 2019), which has one second moment for each point.

    It steps along geodesics, and an update is the new point minus the old. So it must come last in
    a chain. In your own loop, every array that it is given holds points. In `fit`, those that are
    marked as `Point` do, and the others get plain Adam.

    Args:
        learning_rate: A number, or an Optax schedule.
        manifold: "poincare", "lorentz" (with time first) or "sphere" (of radius 1).
        c: For the first two, the curvature is −c.
        b1: The decay of the first moment.
        b2: The decay of the second moment.
        eps: Added to the root of the second moment.

    Returns:
        An Optax transformation. Its `init` refuses a point that is off the manifold.

    Examples:
        >>> optimizer, x = riemannian_adam(0.2), jnp.zeros(2)
        >>> update, _ = optimizer.update(jnp.array([-5.0, 0.0]), optimizer.init(x), x)
        >>> round(float(hx.geometry.poincare.distance(x, x + update)), 4)
        0.2
    """

    def rule(space: Manifold, x: jax.Array, g: jax.Array, moments: Any, step: jax.Array) -> Any:
        first = b1 * moments[0] + (1 - b1) * g
        second = b2 * moments[1] + (1 - b2) * space.squared_length(x, g)
        return first / (1 - b1**step) / (jnp.sqrt(second / (1 - b2**step)) + eps), (first, second)

    return _on_manifold(rule, 2, learning_rate, manifold, c)


def riemannian_sgd(
    learning_rate: float | Callable[..., Any],
    *,
    manifold: str = "poincare",
    c: float = 1.0,
    momentum: float = 0.0,
) -> optax.GradientTransformation:
    """Riemannian SGD (Bonnabel, 2013). It is used as `riemannian_adam` is.

    Args:
        learning_rate: A number, or an Optax schedule.
        manifold: "poincare", "lorentz" (with time first) or "sphere" (of radius 1).
        c: For the first two, the curvature is −c.
        momentum: The decay of the sum of gradients, which is transported with its point.

    Returns:
        An Optax transformation. Its `init` refuses a point that is off the manifold.

    Examples:
        >>> optimizer, x = riemannian_sgd(jnp.pi / 2, manifold="sphere"), jnp.array([1.0, 0.0])
        >>> update, _ = optimizer.update(jnp.array([0.0, -1.0]), optimizer.init(x), x)
        >>> round(float((x + update)[1]), 4)
        1.0
    """

    def rule(space: Manifold, x: jax.Array, g: jax.Array, moments: Any, step: jax.Array) -> Any:
        return (total := momentum * moments[0] + g), (total,)

    return _on_manifold(rule, 1, learning_rate, manifold, c)


def _on_manifold(rule: Rule, moments: int, rate: Any, manifold: str, c: float) -> Any:
    require(manifold in MANIFOLDS, "manifold", manifold, f"one of {listing(MANIFOLDS)}")
    require(c > 0 and (c == 1 or manifold != "sphere"), "c", c, "above 0, and 1 on the sphere")
    curved = MANIFOLDS[manifold](c)

    def init(params: Any) -> RiemannianState:
        for path, points in jax.tree.leaves_with_path(params):
            if not isinstance(points, jax.core.Tracer):  # `fit` checks those that are marked.
                curved.check(name_of(path) or "params", points)
        zeros = tuple(optax.tree.zeros_like(params) for _ in range(moments))
        return RiemannianState(jnp.zeros((), jnp.int32), zeros)

    def update(
        gradients: Any, state: Any, params: Any = None, *, points: Any = None, **_: Any
    ) -> Any:
        """`points` names the marked parameters, and gets each one's manifold and update."""
        if params is None:
            raise UserError(
                "A Riemannian update needs the points: update(gradients, state, params)."
            )
        size = rate(state.steps) if callable(rate) else rate

        def stepped(path: Any, x: jax.Array, flat: jax.Array, *before: jax.Array) -> Any:
            space = curved if points is None or name_of(path) in points else Manifold()
            direction, (first, *rest) = rule(
                space, x, space.gradient(x, flat), before, state.steps + 1
            )
            y = space.moved(x, -size * direction)
            change = (y - x).astype(x.dtype)
            if points is not None and space is curved:
                points[name_of(path)] = curved, change
            return change, *(m.astype(x.dtype) for m in (space.transported(x, y, first), *rest))

        found = jax.tree.map_with_path(stepped, params, gradients, *state.moments)
        updates, *after = (
            jax.tree.map(lambda _, parts, at=at: parts[at], params, found)
            for at in range(moments + 1)
        )
        return updates, RiemannianState(state.steps + 1, tuple(after))

    return optax.GradientTransformationExtraArgs(init, update)


name_of = functools.partial(jax.tree_util.keystr, simple=True, separator=".")
