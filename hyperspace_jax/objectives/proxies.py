"""Objectives that learn one or more proxies of each class, and predict by the nearest."""

import dataclasses
from typing import Any

import jax
from flax import nnx

from hyperspace_jax import losses
from hyperspace_jax.losses.conventions import AcuteAngle, require_base
from hyperspace_jax.losses.proxies import softly_nearest, to_centers
from hyperspace_jax.losses.spaces import Space
from hyperspace_jax.models.task import Task
from hyperspace_jax.objectives.angular import ArcFace
from hyperspace_jax.objectives.protocol import Batch
from hyperspace_jax.objectives.spaces import InSpace
from hyperspace_jax.registry.limits import Count, NotNegative, Positive


class ProxyNCA(InSpace):
    """Softmax on minus the squared distances to the proxies."""

    allows_sampling = True

    def __init__(self, task: Task, rngs: nnx.Rngs, *, scale: Positive = 1.0, **shared: Any) -> None:
        super().__init__(task, rngs, **shared)
        self.weights, self.scale = task.class_weights(rngs), scale

    def loss(self, batch: Batch) -> jax.Array:
        arguments = batch.embeddings, self.weights[...], batch.labels
        return losses.proxy_nca(*arguments, scale=self.scale, **self.space_options(batch))

    def scores(self, embeddings: jax.Array) -> jax.Array:
        space = self.space()
        points = map(space.points, (embeddings, self.weights[...]))
        return -self.scale * space.squared_distances(*points)


class ProxyAnchor(InSpace):
    """Each proxy is an anchor, against all the examples of the batch."""

    def __init__(
        self,
        task: Task,
        rngs: nnx.Rngs,
        *,
        margin: NotNegative = 0.1,
        scale: Positive = 32.0,
        base: float = 0.0,
        **shared: Any,
    ) -> None:
        super().__init__(task, rngs, **shared)
        require_base(base, self.metric, "loss.base")
        self.weights = task.class_weights(rngs)
        self.margin, self.scale, self.base = margin, scale, base

    def loss(self, batch: Batch) -> jax.Array:
        return losses.proxy_anchor(
            batch.embeddings,
            self.weights[...],
            batch.labels,
            margin=self.margin,
            scale=self.scale,
            base=self.base,
            **self.space_options(batch),
        )

    def scores(self, embeddings: jax.Array) -> jax.Array:
        space = self.space()
        return self.scale * space.similarities(*map(space.points, (embeddings, self.weights[...])))


class SoftTriple(InSpace):
    """Softmax on a soft maximum over each class's centres."""

    allows_sampling = True

    def __init__(
        self,
        task: Task,
        rngs: nnx.Rngs,
        *,
        centers: Count = 10,
        scale: Positive = 20.0,
        temperature: Positive = 0.1,
        margin: NotNegative = 0.01,
        **shared: Any,
    ) -> None:
        super().__init__(task, rngs, **shared)
        self.weights = _side_by_side(task, centers).class_weights(rngs)
        self.scale, self.temperature, self.margin = scale, temperature, margin

    def loss(self, batch: Batch) -> jax.Array:
        return losses.soft_triple(
            batch.embeddings,
            _centers(self.weights, batch.embeddings),
            batch.labels,
            scale=self.scale,
            temperature=self.temperature,
            margin=self.margin,
            **self.space_options(batch),
        )

    def scores(self, embeddings: jax.Array) -> jax.Array:
        space, centers = self.space(), _centers(self.weights, embeddings)
        similarities = to_centers(space, space.points(embeddings), centers)
        return self.scale * softly_nearest(similarities, self.temperature)


class SubCenterArcFace(ArcFace):
    """ArcFace on the nearest of each class's centres, so that noisy labels find their own."""

    def __init__(
        self,
        task: Task,
        rngs: nnx.Rngs,
        *,
        centers: Count = 3,
        margin: AcuteAngle = 0.5,
        scale: Positive = 64.0,
    ) -> None:
        super().__init__(_side_by_side(task, centers), rngs, margin=margin, scale=scale)

    def loss(self, batch: Batch) -> jax.Array:
        arguments = batch.embeddings, _centers(self.weights, batch.embeddings), batch.labels
        return losses.subcenter_arcface(
            *arguments, margin=self.margin, scale=self.scale, precision=batch.precision
        )

    def scores(self, embeddings: jax.Array) -> jax.Array:
        space, centers = Space.of(), _centers(self.weights, embeddings)
        return self.scale * to_centers(space, space.points(embeddings), centers).max(axis=-1)


class HyperbolicSoftmax(InSpace):
    """Softmax on the distances from hyperplanes of the Poincaré ball."""

    allows_sampling = True

    def __init__(
        self,
        task: Task,
        rngs: nnx.Rngs,
        *,
        curvature: Positive = 1.0,
        learn_curvature: bool = False,
    ) -> None:
        super().__init__(
            task, rngs, metric="poincare", curvature=curvature, learn_curvature=learn_curvature
        )
        self.weights = task.class_weights(rngs)
        self.offsets = task.per_class(0.0)

    def loss(self, batch: Batch) -> jax.Array:
        arguments = batch.embeddings, self.weights[...], batch.labels
        return losses.hyperbolic_softmax(
            *arguments, offsets=self.offsets[...], c=self.space().c, precision=batch.precision
        )

    def scores(self, embeddings: jax.Array) -> jax.Array:
        planes = self.weights[...], self.offsets[...]
        return losses.hyperbolic_logits(embeddings, *planes, self.space().c)


def _side_by_side(task: Task, centers: int) -> Task:
    """A class's centres share its row of the weights, so that rows can be sharded and sampled."""
    return dataclasses.replace(task, embedding_dim=centers * task.embedding_dim)


def _centers(weights: nnx.Param, embeddings: jax.Array) -> jax.Array:
    rows = weights[...]
    return rows.reshape(len(rows), -1, embeddings.shape[-1])
