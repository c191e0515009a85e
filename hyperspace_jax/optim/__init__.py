"""Optimisers for parameters that are points of a manifold."""

from hyperspace_jax.optim.riemannian import Point, riemannian_adam, riemannian_sgd

__all__ = ["Point", "riemannian_adam", "riemannian_sgd"]
