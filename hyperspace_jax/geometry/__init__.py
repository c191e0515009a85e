"""Pure functions of points, which work under `jit`, `grad`, `vmap` and `pmap`."""

from hyperspace_jax.geometry import euclidean, lorentz, neighbors, poincare, sphere

__all__ = ["euclidean", "lorentz", "neighbors", "poincare", "sphere"]
