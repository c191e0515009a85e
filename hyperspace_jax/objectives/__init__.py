"""Losses together with what they learn and how they predict."""

from hyperspace_jax.models.task import Task
from hyperspace_jax.objectives.pair_protocol import Decoder, PairObjective
from hyperspace_jax.objectives.protocol import Batch, Objective
from hyperspace_jax.objectives.registry import register_loss

__all__ = ["Batch", "Decoder", "Objective", "PairObjective", "Task", "register_loss"]
