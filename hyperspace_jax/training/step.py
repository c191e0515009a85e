"""The jitted step."""

import functools
import math
from collections.abc import Callable
from typing import Any

import chex
import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jax.sharding import Mesh

from hyperspace_jax.distributed import meshes
from hyperspace_jax.optim.spec import OptimizerSpec
from hyperspace_jax.training.feeds import BatchIndices
from hyperspace_jax.training.state import TrainState, arrays_of, is_real, shardings_of, with_state

Metrics = dict[str, jax.Array]
# (module, batch, key, step) -> (scalar loss, further scalars to log)
LossFunction = Callable[[Any, Any, jax.Array, jax.Array], tuple[jax.Array, Metrics]]


def make_step(
    structure: nnx.GraphDef, loss_function: LossFunction, spec: OptimizerSpec, first_step: int
) -> Any:
    """Returns the jitted `(state, peak rate, batch) -> (state, metrics)`.

    The schedule starts at `first_step`.
    """

    @jax.jit
    def train_step(state: TrainState, rate: jax.Array, batch: Any) -> tuple[TrainState, Metrics]:
        @functools.partial(jax.grad, has_aux=True)
        def differentiate(params: Any) -> Any:
            module = with_state(structure, params, state.variables)
            key = jax.random.fold_in(state.key, state.step)
            loss, metrics = loss_function(module, batch, key, state.step)
            chex.assert_rank([loss, *metrics.values()], 0)
            return loss, (metrics | {"loss": loss}, arrays_of(module)[1])

        gradients, (metrics, variables) = differentiate(state.params)
        optimizer, schedule = spec.at(rate)
        updates, optimizer_state = optimizer.update(
            gradients, state.optimizer, state.params, value=metrics["loss"]
        )
        params = optax.apply_updates(state.params, updates)
        metrics["gradient_norm"] = optax.tree.norm(gradients)
        if spec.peak_rate:
            metrics["learning_rate"] = jnp.asarray(schedule(state.step - first_step))
        arrays = params, variables, optimizer_state
        average = state.average and _averaged(
            state.average,
            {"params": params, "variables": variables},
            spec.ema,
            state.step - first_step,
        )
        return TrainState(state.step + 1, state.key, *arrays, average), metrics

    return train_step


def _averaged(average: Any, weights: Any, decay: Any, earlier_steps: jax.Array) -> Any:
    """Updates the moving average. It is debiased, so that the random start has no part in it."""
    pull = (1 - decay) / -jnp.expm1((earlier_steps + 1) * math.log(decay))

    def moved(old: jax.Array, new: jax.Array) -> jax.Array:
        return old + pull.astype(old.dtype) * (new - old) if is_real(new) else jnp.copy(new)

    return jax.tree.map(moved, average, weights)


def make_dispatch(
    train_step: Any, like: TrainState, feed: Any, compiler_options: dict[str, Any], is_padded: bool
) -> Any:
    """Returns the jitted `(state, peak rate, feed) -> (state, metrics)`, which consumes its state.

    A feed is one batch or `BatchIndices`, and each metric has a value per step. The state and the
    feed are sharded as `like` and `feed` are. Unless its positions are padded, the compiler knows
    the number of steps.
    """
    shardings = shardings_of(like)
    mesh = shardings.step.mesh

    def train_steps(state: TrainState, rate: jax.Array, feed: Any) -> tuple[TrainState, Metrics]:
        def take(at: Any, state: TrainState) -> tuple[TrainState, Metrics]:
            return train_step(state, rate, _batch_at(at, feed, mesh))

        most = len(jax.tree.leaves(feed.positions)[0]) if isinstance(feed, BatchIndices) else 1
        if most == 1:
            state, metrics = take(0, state)
            return state, jax.tree.map(lambda value: value[None], metrics)

        def logged(at: jax.Array, carried: Any) -> Any:
            state, metrics = take(at, carried[0])
            state = jax.lax.with_sharding_constraint(state, shardings)
            return state, jax.tree.map(
                lambda log, value: log.at[at].set(value), carried[1], metrics
            )

        logs = jax.tree.map(
            lambda one: jnp.zeros(most, one.dtype), jax.eval_shape(take, 0, state)[1]
        )
        return jax.lax.fori_loop(0, feed.steps if is_padded else most, logged, (state, logs))

    everywhere = meshes.replicated(mesh)
    return jax.jit(
        train_steps,
        in_shardings=(shardings, everywhere, shardings_of(feed)),
        out_shardings=(shardings, everywhere),
        donate_argnums=0,
        compiler_options=compiler_options or None,
    )


def _batch_at(at: Any, feed: Any, mesh: Mesh) -> Any:
    if not isinstance(feed, BatchIndices):
        return feed

    def gathered(table: jax.Array, positions: jax.Array) -> jax.Array:
        own = jax.lax.with_sharding_constraint(positions[at], meshes.by_example(mesh))
        examples = table.at[own].get(mode="promise_in_bounds", wrap_negative_indices=False)
        return jax.lax.with_sharding_constraint(examples, meshes.by_example(mesh))

    return jax.tree.map(gathered, feed.tables, feed.positions)
