"""Arrays in, Matplotlib figures out."""

from hyperspace_jax.plots.curves import training_curves
from hyperspace_jax.plots.scatter import embeddings

__all__ = ["embeddings", "training_curves"]
