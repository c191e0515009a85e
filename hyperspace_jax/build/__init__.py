"""Turns checked options into the objects that `fit` takes. Nothing else reads an option."""

from hyperspace_jax.build.inputs import Shared, dataset
from hyperspace_jax.build.parts import keywords, loss, model, optimizer, plan

__all__ = ["Shared", "dataset", "keywords", "loss", "model", "optimizer", "plan"]
