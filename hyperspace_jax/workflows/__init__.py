"""Jobs made of several runs."""

from hyperspace_jax.workflows.sweeps import sweep

__all__ = ["sweep"]
