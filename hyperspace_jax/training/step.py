"""The training state and the jitted step, which know nothing of any paper."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jax.sharding import Mesh

from hyperspace_jax.distributed import meshes
from hyperspace_jax.objectives import heads
from hyperspace_jax.optim.optimizers import Descent
from hyperspace_jax.training.feeds import Picks

Metrics = dict[str, jax.Array]
# (module, batch, key, step) -> (scalar loss, further scalars to log)
LossFunction = Callable[[Any, Any, jax.Array, jax.Array], tuple[jax.Array, Metrics]]


class TrainState(NamedTuple):
    """Plain dicts of arrays, which cross `jit` far faster than modules do."""

    step: jax.Array
    key: jax.Array  # Never advanced: each step's key is folded from this and the step.
    params: dict[str, Any]
    variables: dict[str, Any]  # Kept but not trained, such as batch statistics.
    optimizer: optax.OptState


def initial_state(module: nnx.Module, descent: Descent, key: jax.Array, mesh: Mesh) -> TrainState:
    return _assembled(descent, heads.names_in(module), mesh, *arrays_of(module), key)


def abstract_state(module: nnx.Module, descent: Descent, key: jax.Array, mesh: Mesh) -> TrainState:
    names = heads.names_in(module)
    shapes = _assembled.eval_shape(descent, names, mesh, *arrays_of(module), key)
    return jax.tree.map(_shape_of, shapes, heads.layout(shapes, names, mesh))


def shardings_of(arrays: Any) -> Any:
    return jax.tree.map(lambda array: array.sharding, arrays)


def released(state: TrainState) -> TrainState:
    """Frees the state's memory for another of its kind, and returns its shapes."""
    shapes = jax.tree.map(_shape_of, state, shardings_of(state))
    for array in jax.tree.leaves(state):
        array.delete()
    return shapes


def _shape_of(array: Any, sharding: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=sharding)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _assembled(
    descent: Descent,
    names: tuple[str, ...],
    mesh: Mesh,
    params: Any,
    variables: Any,
    key: jax.Array,
) -> TrainState:
    optimizer, _ = descent.at(1.0)
    state = TrainState(jnp.zeros((), jnp.int32), key, params, variables, optimizer.init(params))
    # A weakly typed start, such as `jnp.array(0.5)`, would compile the second step anew.
    state = jax.tree.map(lambda array: array.astype(array.dtype), state)
    return jax.lax.with_sharding_constraint(state, heads.layout(state, names, mesh))


def with_state(structure: nnx.GraphDef, params: dict[str, Any], variables: dict[str, Any]) -> Any:
    """The module that `structure` describes, holding these arrays."""
    return nnx.merge(structure, params, variables, copy=True)


def make_step(
    structure: nnx.GraphDef,
    loss_function: LossFunction,
    descent: Descent,
    *,
    first_step: int,
    microbatches: int,
    views: int,
) -> Any:
    """Returns the jitted `(state, peak rate, batch) -> (state, metrics)`.

    The schedule starts at `first_step`, and an example's `views` share a microbatch.
    """

    @jax.jit
    def train_step(state: TrainState, rate: jax.Array, batch: Any) -> tuple[TrainState, Metrics]:
        @functools.partial(jax.grad, has_aux=True)
        def differentiate(params: Any, variables: Any, rows: Any, key: jax.Array) -> Any:
            module = with_state(structure, params, variables)
            loss, metrics = loss_function(module, rows, key, state.step)
            return loss / microbatches, (metrics | {"loss": loss}, arrays_of(module)[1])

        def add(carried: Any, part: Any) -> Any:
            gradients, (metrics, variables) = differentiate(state.params, carried[1], *part)
            return (optax.tree.add(carried[0], gradients), variables), metrics

        key = jax.random.fold_in(state.key, state.step)
        if microbatches == 1:
            gradients, (metrics, variables) = differentiate(
                state.params, state.variables, batch, key
            )
        else:
            parts = jax.tree.map(functools.partial(_dealt_out, microbatches, views), batch)
            empty = optax.tree.zeros_like(state.params), state.variables
            keys = jax.random.split(key, microbatches)
            (gradients, variables), metrics = jax.lax.scan(add, empty, (parts, keys))
            metrics = jax.tree.map(jnp.mean, metrics)
        optimizer, schedule = descent.at(rate)
        updates, optimizer_state = optimizer.update(gradients, state.optimizer, state.params)
        params = optax.apply_updates(state.params, updates)
        metrics |= {
            "gradient_norm": optax.tree.norm(gradients),
            "learning_rate": jnp.asarray(schedule(state.step - first_step)),
        }
        return TrainState(state.step + 1, state.key, params, variables, optimizer_state), metrics

    return train_step


def make_dispatch(train_step: Any, like: TrainState, feed: Any) -> Any:
    """Returns the jitted `(state, peak rate, feed) -> (state, metrics)`, which consumes its state.

    A feed is one batch or `Picks`, and each metric has a value per step. The state and the feed lie
    on the devices as those given here do.
    """
    shardings = shardings_of(like)
    mesh = shardings.step.mesh

    def train_steps(state: TrainState, rate: jax.Array, feed: Any) -> tuple[TrainState, Metrics]:
        def take(at: Any, state: TrainState) -> tuple[TrainState, Metrics]:
            return train_step(state, rate, _batch_at(at, feed, mesh))

        most = len(jax.tree.leaves(feed.positions)[0]) if isinstance(feed, Picks) else 1
        if most == 1:
            state, metrics = take(0, state)
            return state, jax.tree.map(lambda value: value[None], metrics)

        def logged(at: jax.Array, carried: Any) -> Any:
            state, metrics = take(at, carried[0])
            state = jax.lax.with_sharding_constraint(state, shardings)
            return state, jax.tree.map(
                lambda log, value: log.at[at].set(value), carried[1], metrics
            )

        # With a traced count, one program takes any number of steps, and rounds each alike.
        logs = jax.tree.map(
            lambda one: jnp.zeros(most, one.dtype), jax.eval_shape(take, 0, state)[1]
        )
        return jax.lax.fori_loop(0, feed.steps, logged, (state, logs))

    everywhere = meshes.replicated(mesh)
    return jax.jit(
        train_steps,
        in_shardings=(shardings, everywhere, shardings_of(feed)),
        out_shardings=(shardings, everywhere),
        donate_argnums=0,
    )


def _batch_at(at: Any, feed: Any, mesh: Mesh) -> Any:
    if not isinstance(feed, Picks):
        return feed

    def gathered(table: jax.Array, positions: jax.Array) -> jax.Array:
        own = jax.lax.with_sharding_constraint(positions[at], meshes.by_example(mesh))
        rows = table.at[own].get(mode="promise_in_bounds", wrap_negative_indices=False)
        return jax.lax.with_sharding_constraint(rows, meshes.by_example(mesh))

    return jax.tree.map(gathered, feed.tables, feed.positions)


def _dealt_out(parts: int, views: int, rows: jax.Array) -> jax.Array:
    """`[parts, examples, ...]`. Dealing them as cards leaves each example on its device."""
    dealt = rows.reshape(-1, parts, views, *rows.shape[1:]).swapaxes(0, 1)
    return jax.lax.collapse(dealt, 1, 3)


@jax.jit
def copied(state: TrainState) -> TrainState:
    return jax.tree.map(jnp.copy, state)


@jax.jit
def is_finite(state: TrainState) -> jax.Array:
    arrays = jax.tree.leaves((state.params, state.optimizer))
    return jnp.all(jnp.array([jnp.isfinite(array).all() for array in arrays]))


def arrays_of(module: nnx.Module) -> tuple[dict[str, Any], dict[str, Any]]:
    params, variables = nnx.state(module, nnx.Param, ...)
    return nnx.to_pure_dict(params), nnx.to_pure_dict(variables)
