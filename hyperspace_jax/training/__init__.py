"""The one training loop, and the run folders that it writes."""

from hyperspace_jax.training.recipes import get_config
from hyperspace_jax.training.run import Run, load_run
from hyperspace_jax.training.trainer import train

__all__ = ["Run", "get_config", "load_run", "train"]
