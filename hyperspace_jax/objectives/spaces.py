"""Objectives that work on the sphere, in flat space or in a ball whose curvature may be learnt."""

import math
from typing import Annotated, Any

import jax
import jax.numpy as jnp
from flax import nnx

from hyperspace_jax.errors import UserError
from hyperspace_jax.geometry.spaces import HYPERBOLIC, in_ball
from hyperspace_jax.losses.spaces import METRICS, Space
from hyperspace_jax.models.task import Task
from hyperspace_jax.objectives.protocol import Batch, Objective
from hyperspace_jax.registry.limits import Positive, one_of


class InSpace(Objective):
    """A subclass that passes `**shared` on to its base has the base's options too."""

    def __init__(
        self,
        task: Task,
        rngs: nnx.Rngs,
        *,
        metric: Annotated[str, one_of(*METRICS)] = "sphere",
        curvature: Positive = 1.0,
        learn_curvature: bool = False,
    ) -> None:
        if metric not in HYPERBOLIC and (curvature != 1 or learn_curvature):
            raise UserError(
                f"loss.{'learn_' * learn_curvature}curvature has no effect, since loss.metric is "
                f"{metric}. Set that to poincare."
            )
        self.metric, self.first_curvature = metric, curvature
        # As a logarithm it stays above 0, and a step changes it by a factor.
        self.log_curvature = (
            nnx.Param(jnp.float32(math.log(curvature))) if learn_curvature else None
        )

    def curvature(self) -> jax.Array | None:
        """c, if the loss works in hyperbolic space."""
        if self.log_curvature is not None:
            return jnp.exp(self.log_curvature[...])
        return jnp.float32(self.first_curvature) if self.metric in HYPERBOLIC else None

    def space(self) -> Space:
        return Space.of(self.metric, self.curvature())

    def space_options(self, batch: Batch) -> dict[str, Any]:
        """Distances off the sphere are exact in any run."""
        if self.metric == "sphere":
            return {"precision": batch.precision}
        return {"metric": self.metric, "c": self.curvature()}


def curvature_of(objective: Any) -> jax.Array | None:
    return objective.curvature() if isinstance(objective, InSpace) else None


def ball_curvature_of(objective: Any) -> jax.Array | None:
    """The c of the ball that orders the embeddings as the loss does."""
    c = curvature_of(objective)
    return None if c is None else in_ball(c, objective.metric)
