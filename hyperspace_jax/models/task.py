"""What a model or an objective is built for."""

from __future__ import annotations

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from hyperspace_jax.trees import LabelTree
from hyperspace_jax.trees.ball import Ball


class ClassWeights(nnx.Param):
    """A row per class. Indexing hides the rows that are added so that shards are equal."""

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
    # Internal, for `Decoder`, `class_weights` and the tree terms.
    hidden: tuple[int, ...] = ()  # The widths of the network's dense layers.
    class_shards: int = 1
    ball: Ball = Ball()  # noqa: RUF009 (it is frozen)

    @property
    def num_classes(self) -> int:
        return len(self.class_names)

    def class_weights(self, rngs: nnx.Rngs) -> nnx.Param:
        """New `[classes, dim]` weights, in random directions and of length about 1.

        Read them as `weights[...]`. They are what `head.shards` splits over devices.
        """
        shape = (self.num_classes, self.embedding_dim)
        draw = jax.random.normal(rngs.params(), shape, jnp.float32)
        spare = (0, -self.num_classes % self.class_shards), (0, 0)
        return ClassWeights(
            jnp.pad(draw * self.embedding_dim**-0.5, spare), classes=self.num_classes
        )
