"""Class weights at scale: where their shards lie, and sampling them as Partial FC does.

(An et al., "Partial FC", CVPR 2022.)
"""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax.sharding import Mesh

from hyperspace_jax.distributed import meshes
from hyperspace_jax.errors import UserError
from hyperspace_jax.models.task import ClassWeights
from hyperspace_jax.objectives.protocol import Batch

MAX_GATHERED = 2**20  # Past this many classes, nothing copies a value per class to a host.


def names_in(module: nnx.Module, prefix: str = "") -> tuple[str, ...]:
    """How the names of the class weights, and of their optimiser state, end in a checkpoint."""
    paths = nnx.to_flat_state(nnx.state(module, ClassWeights)).paths
    return tuple(f"{prefix}." + ".".join(map(str, path)) for path in paths)


def layout(arrays: Any, names: tuple[str, ...], mesh: Mesh) -> Any:
    """A sharding for each array."""

    def place(path: Any, array: Any) -> Any:
        name = "." + jax.tree_util.keystr(path, simple=True, separator=".")
        # Some optimisers keep factors under the weights' name.
        fits = array.ndim and not array.shape[0] % mesh.shape[meshes.CLASSES]
        return meshes.by_class(mesh) if name.endswith(names) and fits else meshes.replicated(mesh)

    return jax.tree.map_with_path(place, arrays)


def partial_fc(
    objective: nnx.Module, batch: Batch, fraction: float, mesh: Mesh
) -> tuple[Any, Batch]:
    """A copy of the objective with only the sampled classes, and the batch with their labels."""
    if mesh.shape[meshes.CLASSES] > 1:
        both = {"embeddings": batch.embeddings, "labels": batch.labels}
        both = jax.lax.with_sharding_constraint(both, meshes.beside_classes(mesh))
        batch = dataclasses.replace(batch, embeddings=both["embeddings"], labels=both["labels"])
    if fraction == 1:
        return objective, batch
    objective = nnx.clone(objective, variables=False)  # Its other variables stay the learner's.
    owned = [
        (module, name, member)
        for _, module in nnx.iter_modules(objective)
        for name, member in vars(module).items()
        if isinstance(member, ClassWeights)
    ]
    chosen = _sample(batch, owned[0][2].classes, fraction, mesh)
    shards = len(chosen)
    for module, name, weights in owned:
        by_shard = _by_class(weights.get_value().reshape(shards, -1, *weights.shape[1:]), mesh)
        taken = jax.vmap(lambda rows, at: rows.at[at].get(unique_indices=True))(by_shard, chosen)
        setattr(module, name, nnx.Param(_by_class(jax.lax.collapse(taken, 0, 2), mesh)))
    classes = (chosen + by_shard.shape[1] * jnp.arange(shards)[:, None]).ravel()
    labels = jnp.argmax(batch.labels[:, None] == classes, axis=1)
    return objective, dataclasses.replace(batch, labels=labels, classes=classes)


def _sample(batch: Batch, classes: int, fraction: float, mesh: Mesh) -> jax.Array:
    """`[shards, count]` places in each shard: those of the batch's labels, and random others."""
    shards = mesh.shape[meshes.CLASSES]
    size = math.ceil(classes / shards)
    # All of a batch's labels could lie in one shard.
    count, fewest = (
        max(math.ceil(fraction * size), len(batch.labels)),
        classes - (shards - 1) * size,
    )
    if count > fewest:
        raise UserError(
            f"head.sample_fraction would take {count} classes from a shard that has "
            f"{max(fewest, 0)}, since each must have room for a whole batch's labels. Set it to 1, "
            "or lower it, head.shards or batch_size."
        )
    places = _by_class(jnp.arange(shards * size).reshape(shards, size), mesh)
    luck = jax.random.uniform(jax.random.fold_in(batch.key, 1), places.shape)
    wanted = _by_class(jnp.zeros(shards * size).at[batch.labels].set(1).reshape(shards, size), mesh)
    order = jnp.argsort(-jnp.where(places < classes, luck + 2 * wanted, -1), axis=1)
    return _by_class(order[:, :count], mesh)


def _by_class(array: jax.Array, mesh: Mesh) -> jax.Array:
    return jax.lax.with_sharding_constraint(array, meshes.by_class(mesh))
