"""What a loss can tell of the devices that its arguments lie on. Internal."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, cast

import jax
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec

CLASSES = "classes"  # The axis of a run's mesh over which the class weights are split.
Arguments = ParamSpec("Arguments")


def automatic_axes(*arrays: Any) -> dict[str, int]:
    """The size of each mesh axis over which the compiler may spread work on these arrays."""
    mesh = _mesh_of(arrays)
    return {name: mesh.shape[name] for name in mesh.auto_axes}


def on_any_mesh(loss: Callable[Arguments, jax.Array]) -> Callable[Arguments, jax.Array]:
    """Lets the compiler place a loss's work on explicit axes too, which `jax.make_mesh` gives."""

    @functools.wraps(loss)
    def placed(*arguments: Arguments.args, **options: Arguments.kwargs) -> jax.Array:
        mesh = _mesh_of((arguments, options))
        if not mesh.explicit_axes:
            return loss(*arguments, **options)
        given = inspect.signature(loss).bind(*arguments, **options).arguments
        arrays = {name: value for name, value in given.items() if isinstance(value, jax.Array)}
        by_example = jax.typeof(given["embeddings"]).sharding.spec[:-1]

        def apply(arrays: dict[str, jax.Array]) -> jax.Array:
            return cast(Any, loss)(**(given | arrays))

        rank = jax.eval_shape(apply, jax.tree.map(_unplaced, arrays)).ndim
        result = NamedSharding(mesh, PartitionSpec(*by_example[:rank]))
        with jax.sharding.use_abstract_mesh(mesh):
            return jax.sharding.auto_axes(apply, out_sharding=result)(arrays)

    return placed


def _unplaced(array: jax.Array) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(array.shape, array.dtype)


def _mesh_of(arrays: Any) -> AbstractMesh:
    leaves = (leaf for leaf in jax.tree.leaves(arrays) if isinstance(leaf, jax.Array))
    found = (jax.typeof(leaf).sharding.mesh for leaf in leaves)
    return next((mesh for mesh in found if not mesh.empty), AbstractMesh((), ()))
