"""What the batch-level losses share. Internal."""

from collections.abc import Hashable

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from hyperspace_jax.geometry.numerics import as_floats
from hyperspace_jax.losses.classes import checked_labels


def whole_batch(
    embeddings: ArrayLike,
    labels: ArrayLike | None,
    where: ArrayLike | None,
    axis_name: Hashable | None,
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The embeddings, labels and mask of all devices. Masked examples are zeroed, NaN or not."""
    (embeddings,) = as_floats(embeddings)
    if embeddings.ndim != 2:
        raise ValueError(f"embeddings must be [batch, dim], but have shape {embeddings.shape}.")
    size = len(embeddings)
    labels = checked_labels(embeddings, jnp.zeros(size, int) if labels is None else labels)
    mask = jnp.ones(size, bool) if where is None else jnp.asarray(where, bool)
    if mask.shape != (size,):
        raise ValueError(f"where must be of shape ({size},), but has shape {mask.shape}.")
    batch = jnp.where(mask[:, None], embeddings, 0), jnp.where(mask, labels, 0), mask
    return batch if axis_name is None else jax.lax.all_gather(batch, axis_name, tiled=True)


def classmates(
    values: jax.Array, labels: jax.Array, mask: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """For each example, the sum of the other examples of its class, and their number.

    Sums by class take the place of a `[batch, batch]` product. Masked examples must hold zeros.
    """
    codes = jnp.searchsorted(jnp.sort(labels), labels, method="scan_unrolled")
    sums, sizes = (jnp.zeros_like(each).at[codes].add(each) for each in (values, mask.astype(int)))
    return sums[codes] - values, jnp.where(mask, sizes[codes] - 1, 0)


def shared(loss: jax.Array, axis_name: Hashable | None) -> jax.Array:
    """Tells `shard_map` that every device holds the same value."""
    return loss if axis_name is None else jax.lax.pmean(loss, axis_name)
