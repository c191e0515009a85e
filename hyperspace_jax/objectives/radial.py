"""DistArc as an objective."""

import math
from collections.abc import Mapping

import jax
import jax.numpy as jnp
from flax import nnx

from hyperspace_jax.errors import require
from hyperspace_jax.geometry import sphere
from hyperspace_jax.losses import radial
from hyperspace_jax.losses.conventions import Angle
from hyperspace_jax.models.task import Task
from hyperspace_jax.objectives.protocol import Batch, Objective
from hyperspace_jax.registry.limits import NotNegative

# Prediction by distance has collapsed when it trails prediction by angle by this much.
_COLLAPSE = 0.1
_WIDEST = math.pi / 2


class DistArc(Objective):
    """Classes on spheres of many radii, predicted by the nearest proxy.

    With `learn_radii`, the spheres start at `radii` and are trained. With `radius_per_class`, each
    class trains a radius of its own from there, so that similar classes can become neighbours. A
    `margin_reward` makes the margin start at `margin` and be trained, between 0 and π/2, with
    reward × margin taken off the loss. With no reward, a learnt margin would only shrink.
    """

    allows_sampling = True

    def __init__(
        self,
        task: Task,
        rngs: nnx.Rngs,
        *,
        radii: tuple[float, ...] = radial.PAPER_RADII,
        margin: Angle = 0.5,
        scale: NotNegative = 1.0,
        distance_weight: NotNegative = 0.005,
        resultant_weight: NotNegative = 1.0,
        form: str = "paper",
        learn_radii: bool = False,
        margin_reward: NotNegative | None = None,
        radius_per_class: bool = False,
    ) -> None:
        require(min(radii, default=0) > 0, "loss.radii", radii, "one or more positive numbers")
        require(form in radial.FORMS, "loss.form", form, '"paper" or "softmax"')
        self.weights = task.class_weights(rngs)
        self.radii, self.margin, self.scale, self.form = radii, margin, scale, form
        self.distance_weight, self.resultant_weight = distance_weight, resultant_weight
        start = jnp.array(radii, jnp.float32)
        learnt = nnx.Param(jnp.log(start)) if learn_radii else None
        if radius_per_class:
            learnt = task.per_class(jnp.log(radial.radii_of(jnp.arange(task.num_classes), start)))
        self.log_radii, self.radius_per_class = learnt, radius_per_class
        self.margin_reward = margin_reward
        if margin_reward is not None:
            require(0 < margin < _WIDEST, "loss.margin", margin, "between 0 and π/2 to be learnt")
            self.margin_logit = nnx.Param(jnp.float32(math.log(margin / (_WIDEST - margin))))

    def current_radii(self) -> radial.Radii:
        return self.radii if self.log_radii is None else jnp.exp(self.log_radii[...])

    def current_margin(self) -> float | jax.Array:
        if self.margin_reward is None:
            return self.margin
        return _WIDEST * jax.nn.sigmoid(self.margin_logit[...])

    def loss(self, batch: Batch) -> jax.Array:
        margin, radii = self.current_margin(), self.current_radii()
        if batch.classes is not None and not self.radius_per_class:
            radii = radial.radii_of(batch.classes, jnp.asarray(radii))
        losses = radial.distarc(
            batch.embeddings,
            self.weights[...],
            batch.labels,
            radii=radii,
            margin=margin,
            scale=self.scale,
            distance_weight=self.distance_weight,
            resultant_weight=self.resultant_weight,
            form=self.form,
            precision=batch.precision,
        )
        return losses - (self.margin_reward or 0) * margin

    def scores(self, embeddings: jax.Array) -> jax.Array:
        return radial.nearness(embeddings, self.weights[...], self.current_radii())

    def logits(self, embeddings: jax.Array) -> jax.Array:
        return radial.distarc_logits(
            embeddings,
            self.weights[...],
            radii=self.current_radii(),
            scale=self.scale,
            distance_weight=self.distance_weight,
        )

    def other_scores(self, embeddings: jax.Array) -> Mapping[str, jax.Array]:
        return {"angle": sphere.pairwise_cosine(embeddings, self.weights[...])}

    def proxies(self) -> jax.Array:
        return radial.distarc_proxies(self.weights[...], radii=self.current_radii())

    def advice(self, metrics: Mapping[str, float]) -> str | None:
        by_distance, by_angle = metrics["accuracy"], metrics["accuracy_by_angle"]
        if by_angle - by_distance < _COLLAPSE:
            return None
        return (
            f"Prediction by distance scores {by_distance:.1%} where angle alone scores "
            f"{by_angle:.1%}: the embeddings have not reached their spheres. Raise "
            "loss.distance_weight or model.output_scale, lower loss.scale, or train for longer."
        )
