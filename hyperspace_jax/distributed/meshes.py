"""What a pure function can tell of the devices that its arguments lie on."""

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


def placed_freely(function: Callable[[Any], Any], arrays: Any, rows: Any) -> Any:
    """`function(arrays)`, which the compiler places even on explicit axes, as `make_mesh` gives.

    Each result that is no scalar is split along its first axis as `rows` is.
    """
    mesh = _mesh_of(arrays)
    if not mesh.explicit_axes:
        return function(arrays)
    unplaced = jax.tree.map(lambda array: jax.ShapeDtypeStruct(array.shape, array.dtype), arrays)
    by_row = jax.typeof(rows).sharding.spec[:1]
    results = jax.tree.map(
        lambda result: NamedSharding(mesh, PartitionSpec(*by_row[: result.ndim])),
        jax.eval_shape(function, unplaced),
    )
    with jax.sharding.use_abstract_mesh(mesh):
        return jax.sharding.auto_axes(function, out_sharding=results)(arrays)


def on_any_mesh(loss: Callable[Arguments, jax.Array]) -> Callable[Arguments, jax.Array]:
    """Has a loss `placed_freely`."""
    signature = inspect.signature(loss)

    @functools.wraps(loss)
    def placed(*arguments: Arguments.args, **options: Arguments.kwargs) -> jax.Array:
        if not _mesh_of((arguments, options)).explicit_axes:
            return loss(*arguments, **options)
        given = signature.bind(*arguments, **options).arguments
        arrays = {name: value for name, value in given.items() if isinstance(value, jax.Array)}
        return placed_freely(
            lambda own: cast(Any, loss)(**(given | own)), arrays, given["embeddings"]
        )

    return placed


def _mesh_of(arrays: Any) -> AbstractMesh:
    leaves = (leaf for leaf in jax.tree.leaves(arrays) if isinstance(leaf, jax.Array))
    found = (jax.typeof(leaf).sharding.mesh for leaf in leaves)
    return next((mesh for mesh in found if not mesh.empty), AbstractMesh((), ()))
