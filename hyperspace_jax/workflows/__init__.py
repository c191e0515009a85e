"""Jobs made of several runs or detectors."""

from hyperspace_jax.workflows.detectors import compare_detectors
from hyperspace_jax.workflows.sweeps import sweep

__all__ = ["compare_detectors", "sweep"]
