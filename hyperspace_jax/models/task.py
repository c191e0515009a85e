"""What a model or an objective is built for."""

from __future__ import annotations

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import ArrayLike

from hyperspace_jax.errors import UserError
from hyperspace_jax.trees import LabelTree
from hyperspace_jax.trees.ball import Ball


class ClassWeights(nnx.Param):
    """A row or a value per class. Indexing hides the padding that makes shards equal."""

    def __getitem__(self, index: Any) -> jax.Array:
        return self.get_value()[: self.classes][index]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Task:
    """What a model, an objective or a regulariser is built for.

    Attributes:
        class_names: In the order of the labels' indices.
        embedding_dim: The width of the embeddings.
        input_shape: That of one example. For a model, it is after any resizing.
        tree: The run's label tree, if it has one.
        num_clusters: K, where a loss on pairs is given it.
        compute_dtype: The run's, for the `dtype` of a model's layers.
    """

    class_names: tuple[str, ...]
    embedding_dim: int
    input_shape: tuple[int, ...]
    tree: LabelTree | None = None
    num_clusters: int | None = None
    compute_dtype: str = "float32"
    # Internal. A task is hashable, so that a module may keep it.
    counts: tuple[int, ...] = ()
    hidden: tuple[int, ...] = ()  # The widths of the network's dense layers.
    class_shards: int = 1
    ball: Ball = Ball()  # noqa: RUF009 (it is frozen)

    @property
    def num_classes(self) -> int:
        return len(self.class_names)

    @property
    def class_counts(self) -> np.ndarray:
        """`[classes]`: how many examples of each class train, after any are held out."""
        return np.array(self.counts) if self.counts else np.ones(self.num_classes, int)

    def class_weights(self, rngs: nnx.Rngs) -> nnx.Param:
        """New `[classes, dim]` weights, in random directions and of length about 1.

        Read them as `weights[...]`. They are what `head.shards` splits over devices.
        """
        shape = (self.num_classes, self.embedding_dim)
        draw = jax.random.normal(rngs.params(), shape, jnp.float32)
        return self.per_class(draw * self.embedding_dim**-0.5)

    def per_class(self, start: ArrayLike) -> nnx.Param:
        """A new parameter for each class, from one number or from `[classes, ...]` values.

        Read it as `parameter[...]`. It is sharded and sampled with the class weights, so in
        `Objective.loss` it always lines up with them and with the batch's labels.
        """
        values = jnp.asarray(start, jnp.float32)
        if not values.ndim:
            values = jnp.full(self.num_classes, values)
        if len(values) != self.num_classes:
            raise UserError(
                f"per_class got values of shape {values.shape}, but there are {self.num_classes} "
                "classes. Give one number, or a row for each class."
            )
        spare = [(0, -self.num_classes % self.class_shards)] + [(0, 0)] * (values.ndim - 1)
        return ClassWeights(jnp.pad(values, spare), classes=self.num_classes)
