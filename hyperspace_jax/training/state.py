"""All that training changes, as a module and as plain arrays."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jax.sharding import Mesh

from hyperspace_jax.distributed import programs
from hyperspace_jax.models.encoder import Encoder
from hyperspace_jax.objectives import heads
from hyperspace_jax.objectives.regularizers import Regularizers
from hyperspace_jax.optim.spec import OptimizerSpec


class Learner(nnx.Module):
    """Everything that is trained. Checkpoints name their arrays after these attributes."""

    def __init__(self, encoder: Encoder, objective: Any, regularizers: Regularizers) -> None:
        self.encoder = encoder
        self.objective = objective  # An `Objective` or a `PairObjective`.
        self.regularizers = regularizers


class TrainState(NamedTuple):
    """Plain dicts of arrays, which cross `jit` far faster than modules do."""

    step: jax.Array
    key: jax.Array  # Never advanced: each step's key is folded from this and the step.
    params: dict[str, Any]
    variables: dict[str, Any]  # Kept but not trained, such as batch statistics.
    optimizer: optax.OptState
    average: dict[str, Any]  # With a moving average, that of "params" and of "variables".

    @property
    def weights(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The parameters and the variables that are evaluated."""
        own = self.params, self.variables
        averaged = self.average and (self.average["params"], self.average["variables"])
        return jax.tree.map(_like, averaged, own) if averaged else own


def initial_state(
    module: nnx.Module, spec: OptimizerSpec, key: jax.Array, mesh: Mesh
) -> TrainState:
    arrays, static = (*arrays_of(module), key), (spec, heads.names_in(module), mesh)
    assemble = jax.jit(functools.partial(_assembled, *static))
    identity = (programs.identity_by_text(assemble, *arrays), mesh) if spec.is_users else static
    return programs.reused(assemble, identity)(*arrays)


def abstract_state(
    module: nnx.Module, spec: OptimizerSpec, key: jax.Array, mesh: Mesh
) -> TrainState:
    names = heads.names_in(module)
    shapes = jax.eval_shape(
        functools.partial(_assembled, spec, names, mesh), *arrays_of(module), key
    )
    return jax.tree.map(_shape_of, shapes, heads.layout(shapes, names, mesh))


def shardings_of(arrays: Any) -> Any:
    return jax.tree.map(lambda array: array.sharding, arrays)


def free_buffers(state: TrainState) -> TrainState:
    """Frees the state's memory for another of its kind, and returns its shapes."""
    shapes = jax.tree.map(_shape_of, state, shardings_of(state))
    for array in jax.tree.leaves(state):
        array.delete()
    return shapes


def _widened(array: jax.Array) -> jax.Array:
    """A copy in float32 or wider, since bfloat16 would round an average's small moves away."""
    return (
        jnp.array(array, jnp.promote_types(array.dtype, jnp.float32))
        if is_real(array)
        else jnp.copy(array)
    )


def _like(array: jax.Array, other: jax.Array) -> jax.Array:
    return array if array.dtype == other.dtype else array.astype(other.dtype)


def _shape_of(array: Any, sharding: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=sharding)


def _assembled(
    spec: OptimizerSpec,
    names: tuple[str, ...],
    mesh: Mesh,
    params: Any,
    variables: Any,
    key: jax.Array,
) -> TrainState:
    optimizer, _ = spec.at(1.0)
    average = {"params": params, "variables": variables} if spec.ema else {}
    arrays = params, variables, optimizer.init(params), jax.tree.map(_widened, average)
    state = TrainState(jnp.zeros((), jnp.int32), key, *arrays)
    # A weakly typed start, such as `jnp.array(0.5)`, would compile the second step anew.
    state = jax.tree.map(lambda array: jnp.asarray(array, jnp.asarray(array).dtype), state)
    return jax.lax.with_sharding_constraint(state, heads.layout(state, names, mesh))


def with_state(structure: nnx.GraphDef, params: dict[str, Any], variables: dict[str, Any]) -> Any:
    """The module that `structure` describes, holding these arrays."""
    return nnx.merge(structure, params, variables, copy=True)


@jax.jit
def copied(state: TrainState) -> TrainState:
    return jax.tree.map(jnp.copy, state)


@jax.jit
def is_finite(state: TrainState) -> jax.Array:
    # An optimiser's scalars may start at infinity, as a lowest loss does.
    checked = state.params, [array for array in jax.tree.leaves(state.optimizer) if array.ndim]
    real = (array for array in jax.tree.leaves(checked) if is_real(array))
    return jnp.all(jnp.array([jnp.isfinite(array).all() for array in real]))


def is_real(array: jax.Array) -> bool:
    return jnp.issubdtype(array.dtype, jnp.floating)


def arrays_of(module: nnx.Module) -> tuple[dict[str, Any], dict[str, Any]]:
    params, variables = nnx.state(module, nnx.Param, ...)
    return nnx.to_pure_dict(params), nnx.to_pure_dict(variables)
