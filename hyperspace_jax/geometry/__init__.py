"""Pure functions of points, which work under `jit`, `grad`, `vmap` and `pmap`."""

from hyperspace_jax.geometry import euclidean, sphere

__all__ = ["euclidean", "sphere"]
