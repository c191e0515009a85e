"""Pure functions of points, which work under `jit`, `grad`, `vmap` and `pmap`.

The one exception is the neighbour search, which runs on the host.
"""

from hyperspace_jax.geometry import euclidean, neighbors, poincare, sphere

__all__ = ["euclidean", "neighbors", "poincare", "sphere"]
