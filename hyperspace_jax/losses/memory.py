"""A memory of the latest embeddings, which gives the pair losses more to compare."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike, DTypeLike

from hyperspace_jax.losses.batches import whole_batch


class CrossBatchMemory(NamedTuple):
    """Cross-batch memory (Wang et al., CVPR 2020). It is a pytree, so keep it with your state.

    Add each batch first, and then give the memory as `references` to a pair loss or a miner. They
    pass over its empty places, and over each anchor's own copy. No gradient flows into it.

    Attributes:
        embeddings: `[size, dim]`, with the latest batch first.
        labels: `[size]`.
        filled: `[size]`, false for the places that hold nothing yet.

    Examples:
        >>> memory = CrossBatchMemory.empty(4, dim=2).add(jnp.ones((3, 2)), jnp.array([5, 6, 7]))
        >>> memory.add(jnp.ones((2, 2)), jnp.array([8, 9])).labels.tolist()
        [8, 9, 5, 6]
    """

    embeddings: jax.Array
    labels: jax.Array
    filled: jax.Array

    @classmethod
    def empty(cls, size: int, dim: int, *, dtype: DTypeLike = jnp.float32) -> Self:
        """A memory with room for `size` embeddings."""
        return cls(jnp.zeros((size, dim), dtype), jnp.zeros(size, int), jnp.zeros(size, bool))

    def add(
        self,
        embeddings: ArrayLike,
        labels: ArrayLike,
        *,
        where: ArrayLike | None = None,
        axis_name: Hashable | None = None,
    ) -> Self:
        """The memory with this batch in place of its oldest examples.

        With an `axis_name`, it takes the examples of all devices, so all hold the same memory.
        """
        batch = whole_batch(embeddings, labels, where, axis_name)
        (size, dim), shape = self.embeddings.shape, batch[0].shape
        if shape[0] > size or shape[1] != dim:
            raise ValueError(
                f"The memory is [{size}, {dim}], and cannot hold a batch of shape {shape}. Make it "
                "as wide as the embeddings, and at least as long as the batch."
            )
        joined = (
            jnp.concatenate([new.astype(old.dtype), old[: size - len(new)]])
            for new, old in zip(jax.lax.stop_gradient(batch), self, strict=True)
        )
        return type(self)(*joined)
