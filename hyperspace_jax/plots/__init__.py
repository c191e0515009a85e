"""Arrays in, Matplotlib figures out."""

from hyperspace_jax.plots.curves import training_curves
from hyperspace_jax.plots.disk import poincare_disk
from hyperspace_jax.plots.scatter import embeddings
from hyperspace_jax.plots.structure import class_distances, spectrum

__all__ = ["class_distances", "embeddings", "poincare_disk", "spectrum", "training_curves"]
