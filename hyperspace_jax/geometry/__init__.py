"""Pure functions of points, which work under `jit`, `grad`, `vmap` and `pmap`."""

from hyperspace_jax.geometry import euclidean, neighbors, poincare, sphere

__all__ = ["euclidean", "neighbors", "poincare", "sphere"]
