"""Label trees: reading them, checking them, and matching them to a data set's classes."""

from hyperspace_jax.trees.tree import LabelTree

__all__ = ["LabelTree"]
