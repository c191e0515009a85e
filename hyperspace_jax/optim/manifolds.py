"""What a Riemannian optimiser needs of each manifold. Points lie along the last axis."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from hyperspace_jax.errors import UserError
from hyperspace_jax.geometry import lorentz, poincare, sphere
from hyperspace_jax.geometry.euclidean import norm

_TOLERANCE = 1e-3


@dataclasses.dataclass(frozen=True)
class Manifold:
    """Flat space, for the parameters that are no points. Each number is taken by itself."""

    c: float = 1.0
    remedy = ""

    def gradient(self, x: jax.Array, flat: jax.Array) -> jax.Array:
        return flat

    def squared_length(self, x: jax.Array, v: jax.Array) -> jax.Array:
        return v**2

    def moved(self, x: jax.Array, v: jax.Array) -> jax.Array:
        return x + v

    def transported(self, x: jax.Array, y: jax.Array, v: jax.Array) -> jax.Array:
        return v

    def holds(self, x: np.ndarray) -> np.ndarray:
        return np.isfinite(x).all(axis=-1)

    def check(self, name: str, points: jax.Array) -> None:
        if points.dtype.itemsize < 4 or not points.ndim:
            raise UserError(f"{name} must hold points along its last axis, in float32 or wider.")
        if not isinstance(points, jax.core.Tracer):
            for at in np.argwhere(~self.holds(np.atleast_2d(np.asarray(points, float)))):
                raise UserError(f"{name}{at.tolist()} is not {self.remedy}.")


class Ball(Manifold):
    remedy = "inside the Poincaré ball. Make points with poincare.expmap0"

    def gradient(self, x: jax.Array, flat: jax.Array) -> jax.Array:
        return flat * (poincare.room(x, self.c) / 2) ** 2

    def squared_length(self, x: jax.Array, v: jax.Array) -> jax.Array:
        return _dot(v, v) * (2 / poincare.room(x, self.c)) ** 2

    def moved(self, x: jax.Array, v: jax.Array) -> jax.Array:
        return poincare.expmap(x, v, self.c)

    def transported(self, x: jax.Array, y: jax.Array, v: jax.Array) -> jax.Array:
        return poincare.transport(x, y, v, self.c)

    def holds(self, x: np.ndarray) -> np.ndarray:
        return self.c * np.sum(x**2, axis=-1) < 1


class Hyperboloid(Manifold):
    remedy = "on the hyperboloid, with time first. Make points with lorentz.expmap0"

    def gradient(self, x: jax.Array, flat: jax.Array) -> jax.Array:
        return flat.at[..., 0].multiply(-1) + self.c * _dot(x, flat) * x

    def squared_length(self, x: jax.Array, v: jax.Array) -> jax.Array:
        """Measured at the origin, since the Lorentz product cancels far from it."""
        at_origin = self.transported(x, jnp.zeros_like(x), v)[..., 1:]
        return _dot(at_origin, at_origin)

    def moved(self, x: jax.Array, v: jax.Array) -> jax.Array:
        return lorentz.expmap(x, v, self.c)

    def transported(self, x: jax.Array, y: jax.Array, v: jax.Array) -> jax.Array:
        return lorentz.transport(x, y, v, self.c)

    def holds(self, x: np.ndarray) -> np.ndarray:
        time = np.sqrt(1 / self.c + np.sum(x[..., 1:] ** 2, axis=-1))
        return np.abs(x[..., 0] / time - 1) < _TOLERANCE


class Sphere(Manifold):
    remedy = "on the unit sphere. Make points with sphere.normalize"

    def gradient(self, x: jax.Array, flat: jax.Array) -> jax.Array:
        return flat - _dot(x, flat) * x

    def squared_length(self, x: jax.Array, v: jax.Array) -> jax.Array:
        return _dot(v, v)

    def moved(self, x: jax.Array, v: jax.Array) -> jax.Array:
        angle = norm(v, keepdims=True)
        return sphere.normalize(jnp.cos(angle) * x + jnp.sinc(angle / jnp.pi) * v)

    def transported(self, x: jax.Array, y: jax.Array, v: jax.Array) -> jax.Array:
        return self.gradient(y, v)  # By projection, which is also defined for opposite points.

    def holds(self, x: np.ndarray) -> np.ndarray:
        return np.abs(np.linalg.norm(x, axis=-1) - 1) < _TOLERANCE


MANIFOLDS = {"poincare": Ball, "lorentz": Hyperboloid, "sphere": Sphere}


def _dot(x: jax.Array, y: jax.Array) -> jax.Array:
    return jnp.sum(x * y, axis=-1, keepdims=True)
