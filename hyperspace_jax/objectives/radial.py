"""DistArc as an objective."""

import math
from collections.abc import Mapping

import jax
from flax import nnx

from hyperspace_jax.errors import require
from hyperspace_jax.geometry import sphere
from hyperspace_jax.losses import radial
from hyperspace_jax.objectives.protocol import Batch, Objective, Task

# Prediction by distance has collapsed when it trails prediction by angle by this much.
_COLLAPSE = 0.1


class DistArc(Objective):
    """Classes on spheres of many radii, predicted by the nearest proxy."""

    def __init__(
        self,
        task: Task,
        rngs: nnx.Rngs,
        *,
        radii: tuple[float, ...] = radial.PAPER_RADII,
        margin: float = 0.5,
        scale: float = 1.0,
        distance_weight: float = 0.005,
        resultant_weight: float = 1.0,
        form: str = "paper",
    ) -> None:
        require(min(radii, default=0) > 0, "loss.radii", radii, "one or more positive numbers")
        require(0 <= margin < math.pi, "loss.margin", margin, "in radians, from 0 to below π")
        require(form in radial.FORMS, "loss.form", form, '"paper" or "softmax"')
        require(scale >= 0, "loss.scale", scale, "at least 0")
        require(distance_weight >= 0, "loss.distance_weight", distance_weight, "at least 0")
        require(resultant_weight >= 0, "loss.resultant_weight", resultant_weight, "at least 0")
        self.weights = task.class_weights(rngs)
        self.radii, self.margin, self.scale, self.form = radii, margin, scale, form
        self.distance_weight, self.resultant_weight = distance_weight, resultant_weight

    def loss(self, batch: Batch) -> jax.Array:
        return radial.distarc(
            batch.embeddings,
            self.weights[...],
            batch.labels,
            radii=self.radii,
            margin=self.margin,
            scale=self.scale,
            distance_weight=self.distance_weight,
            resultant_weight=self.resultant_weight,
            form=self.form,
        )

    def scores(self, embeddings: jax.Array) -> jax.Array:
        return radial.nearness(embeddings, self.weights[...], self.radii)

    def other_scores(self, embeddings: jax.Array) -> Mapping[str, jax.Array]:
        return {"angle": sphere.pairwise_cosine(embeddings, self.weights[...])}

    def proxies(self) -> jax.Array:
        return radial.distarc_proxies(self.weights[...], radii=self.radii)

    def advice(self, figures: Mapping[str, float]) -> str | None:
        by_distance, by_angle = figures["accuracy"], figures["accuracy_by_angle"]
        if by_angle - by_distance < _COLLAPSE:
            return None
        return (
            f"Prediction by distance scores {by_distance:.1%} where angle alone scores "
            f"{by_angle:.1%}: the embeddings have not reached their spheres. Raise "
            "loss.distance_weight or model.output_scale, lower loss.scale, or train for longer."
        )
