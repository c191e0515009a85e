"""Whole jobs, from users' files to tables and pages, and the scikit-learn estimator."""

from hyperspace_jax.workflows.detectors import compare_detectors
from hyperspace_jax.workflows.estimator import SpherePairClustering
from hyperspace_jax.workflows.evaluating import evaluate
from hyperspace_jax.workflows.reports import report
from hyperspace_jax.workflows.sweeps import sweep

__all__ = ["SpherePairClustering", "compare_detectors", "evaluate", "report", "sweep"]
