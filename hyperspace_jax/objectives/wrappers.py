"""Objectives that change another's step: class sampling, label smoothing, class weights, mixing.

They use nothing that a user's objective lacks. They hold no parameters, so the step makes them
afresh around the trained objective, and checkpoints never hold them.
"""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.sharding import Mesh

from hyperspace_jax.distributed import blocks
from hyperspace_jax.errors import UserError
from hyperspace_jax.objectives import heads
from hyperspace_jax.objectives.protocol import Batch, Extras, Objective
from hyperspace_jax.registry import described

Encode = Callable[[jax.Array], jax.Array]
Logged = tuple[jax.Array, Mapping[str, jax.Array]]


class Wrapper(Objective):
    """Passes each call on to `inner`. Its loss always comes with the terms to log."""

    inner: Any
    name: str  # That of the loss, for messages.

    def __init__(self, inner: "Wrapper") -> None:
        self.inner, self.name = inner, inner.name

    def forward(self, encoder: Encode, batch: Batch) -> Batch:
        return self.inner.forward(encoder, batch)

    def loss(self, batch: Batch) -> Logged:
        return self.inner.loss(batch)

    def logits(self, embeddings: jax.Array) -> jax.Array:
        return self.inner.logits(embeddings)

    def per_example(self, batch: Batch, purpose: str) -> Logged:
        losses, terms = self.inner.loss(batch)
        if not losses.ndim:
            raise UserError(
                f'{purpose} needs a loss per example, and "{self.name}" gives one for the whole '
                "batch. Leave it out."
            )
        return losses, terms


class Checked(Wrapper):
    """The innermost. It checks shapes as the step is traced, so a fault shows before training."""

    def __init__(self, objective: Objective, name: str, num_classes: int) -> None:
        self.inner, self.name, self.num_classes = objective, name, num_classes

    def forward(self, encoder: Encode, batch: Batch) -> Batch:
        seen = self.inner.forward(encoder, batch)
        shape = np.shape(seen.embeddings) if isinstance(seen, Batch) else ()
        if len(shape) != 2 or shape[:1] != jnp.shape(seen.labels):
            found = f"a Batch with embeddings of shape {shape}" if shape else described(seen)
            raise UserError(
                f'forward of the loss "{self.name}" returned {found}. Return a Batch with an '
                "embedding for each label, as dataclasses.replace(batch, embeddings=...) does."
            )
        return seen

    def loss(self, batch: Batch) -> Logged:
        result, size = self.inner.loss(batch), len(batch.labels)
        has_terms = isinstance(result, tuple) and len(result) == 2
        losses, terms = result if has_terms and isinstance(result[1], Mapping) else (result, {})
        if not isinstance(losses, jax.Array) or losses.shape not in ((), (size,)):
            found = f"shape {losses.shape}" if hasattr(losses, "shape") else described(losses)
            raise UserError(
                f'The loss "{self.name}" returned {found}. Return one value per example, '
                f"({size},), and after it any dict of terms to log."
            )
        for term, value in terms.items():
            if not isinstance(value, jax.Array | np.ndarray | np.number | float | int):
                raise UserError(
                    f'The loss "{self.name}" logs {described(value)} as "{term}". Give a number, '
                    "or an array whose mean is to be logged."
                )
        return losses, {term: jnp.mean(jnp.asarray(v, jnp.float32)) for term, v in terms.items()}

    def check_scores(self, embeddings: jax.Array) -> None:
        if self.inner.predicts_classes:
            shape = jax.eval_shape(self.inner.scores, embeddings).shape
            if shape != (len(embeddings), self.num_classes):
                raise UserError(
                    f'The loss "{self.name}" gives class scores of shape {shape}, not (examples, '
                    "classes). A plain function must return one loss per example, not their mean."
                )


class PartialFC(Wrapper):
    """The loss sees the batch beside its shard of the classes, or a sample of those."""

    def __init__(self, inner: Checked, fraction: float, mesh: Mesh) -> None:
        super().__init__(inner)
        self.fraction, self.mesh = fraction, nnx.static(mesh)

    def loss(self, batch: Batch) -> Logged:
        objective, seen = heads.partial_fc(self.inner, batch, self.fraction, self.mesh)
        return objective.loss(seen)


class LabelSmoothing(Wrapper):
    """(1 − ε) loss + ε times the cross-entropy of the logits with uniform labels.

    For cross-entropy, that is the smoothing of Szegedy et al. (CVPR 2016). A margin applies to the
    first term alone. The second takes all classes, even where the first samples them.
    """

    def __init__(self, inner: Wrapper, fraction: float, num_classes: int) -> None:
        super().__init__(inner)
        self.fraction, self.num_classes = fraction, num_classes

    def loss(self, batch: Batch) -> Logged:
        def uniform(_: None, embeddings: jax.Array) -> jax.Array:
            return -jax.nn.log_softmax(self.logits(embeddings)).mean(axis=1)

        losses, terms = self.per_example(batch, "label_smoothing")
        size = blocks.size_for(len(losses), self.num_classes)
        kernel = uniform if size >= len(losses) else jax.checkpoint(uniform)
        spread = blocks.map_rows(kernel, None, batch.embeddings, size=size)
        return (1 - self.fraction) * losses + self.fraction * spread, terms


class ClassWeighting(Wrapper):
    """Weighs an example by examples / (classes x its class's examples), as scikit-learn does."""

    def __init__(self, inner: Wrapper, class_counts: np.ndarray) -> None:
        super().__init__(inner)
        balanced = class_counts.sum() / np.count_nonzero(class_counts) / np.maximum(class_counts, 1)
        self.by_class = jnp.asarray(balanced, jnp.float32)

    def loss(self, batch: Batch) -> Logged:
        losses, terms = self.per_example(batch, "class_weighting")
        return self.by_class[batch.labels] * losses, terms


class Mixing(Wrapper):
    """mixup (Zhang et al., ICLR 2018) and CutMix (Yun et al., ICCV 2019).

    Each example is mixed with the one at the batch's other end, and so are their losses. With both
    methods on, each step takes one at random. An example always keeps the larger share of its own
    input, so a regulariser sees the label that dominates.
    """

    def __init__(self, inner: Wrapper, mixup: float, cutmix: float) -> None:
        super().__init__(inner)
        self.mixup, self.cutmix = mixup, cutmix

    def forward(self, encoder: Encode, batch: Batch) -> Batch:
        inputs = batch.inputs.astype(jnp.float32)
        kept = self._kept(jax.random.fold_in(batch.key, 2), inputs.shape[1:])
        kept = jnp.where(kept.mean() < 0.5, 1 - kept, kept)
        mixed = dataclasses.replace(batch, inputs=kept * inputs + (1 - kept) * inputs[::-1])
        seen = self.inner.forward(encoder, mixed)
        partners = {name: seen.extras[name][::-1] for name in batch.extras if name in seen.extras}
        extras: dict[str, Any] = {**seen.extras, "mixing": (kept.mean(), partners)}
        return dataclasses.replace(seen, extras=Extras(extras))

    def loss(self, batch: Batch) -> Logged:
        purpose = "augment.mixup" if self.mixup else "augment.cutmix"
        fraction, partners = batch.extras["mixing"]
        extras = Extras({**batch.extras, **partners})
        others = dataclasses.replace(batch, labels=batch.labels[::-1], extras=extras)
        # On a copy, so that the objective's own state moves once in a step.
        theirs, _ = nnx.clone(self).per_example(others, purpose)
        own, terms = self.per_example(batch, purpose)
        return fraction * own + (1 - fraction) * theirs, terms

    def _kept(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        """The fraction of each value that an example keeps. It broadcasts against the example."""
        blend_key, box_key, choice_key = jax.random.split(key, 3)
        blend = jax.random.beta(blend_key, self.mixup, self.mixup) if self.mixup else jnp.ones(())
        if not self.cutmix:
            return blend
        outside = _outside_box(box_key, self.cutmix, *shape[:2])
        outside = outside.reshape(*shape[:2], *[1] * len(shape[2:]))
        return jnp.where(jax.random.bernoulli(choice_key, 0.5 * bool(self.mixup)), blend, outside)


def _outside_box(key: jax.Array, alpha: float, height: int, width: int) -> jax.Array:
    """`[height, width]`, 0 in a box of area 1 − Beta(α, α), which the image's edges may cut."""
    area_key, center_key = jax.random.split(key)
    half_side = jnp.sqrt(1 - jax.random.beta(area_key, alpha, alpha)) / 2
    rows, columns = (
        jnp.abs((jnp.arange(size) + 0.5) / size - center) < half_side
        for size, center in zip((height, width), jax.random.uniform(center_key, (2,)), strict=True)
    )
    return 1 - jnp.outer(rows, columns).astype(jnp.float32)
