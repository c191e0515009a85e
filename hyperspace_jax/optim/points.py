"""Holds a run to its marked parameters staying on their manifold."""

from typing import Any

import jax
from flax import nnx

from hyperspace_jax.distributed import hosts
from hyperspace_jax.errors import UserError
from hyperspace_jax.optim.riemannian import Point, RiemannianState, name_of
from hyperspace_jax.optim.spec import OptimizerSpec


def marked_in(module: nnx.Module) -> tuple[str, ...]:
    return tuple(_by_name(nnx.to_pure_dict(nnx.state(module, Point))))


def check(spec: OptimizerSpec, params: Any, state: Any) -> None:
    """Traces one update, in which nothing may touch what the Riemannian optimiser gives."""
    parts = jax.tree.leaves(state, lambda part: isinstance(part, RiemannianState))
    if not spec.points:
        if any(isinstance(part, RiemannianState) for part in parts):
            raise UserError(
                "The optimizer is Riemannian, but no parameter is marked. Make those that hold "
                "points with hx.optim.Point, in place of nnx.Param."
            )
        return
    if spec.ema:
        raise UserError(
            f"optimizer.ema would take {spec.points[0]} off its manifold. Leave it out."
        )
    steps: dict[str, Any] = dict.fromkeys(spec.points)

    def trial(params: Any, state: Any) -> None:
        updates, _ = spec.at(1.0)[0].update(params, state, params, value=0.0, points=steps)
        for name, step in steps.items():
            if step is None or step[1] is not _by_name(updates)[name]:
                raise UserError(
                    f"{name} is a Point, and this optimizer would take it off its manifold. Use "
                    "hx.optim.riemannian_adam or riemannian_sgd, with nothing after it that scales "
                    "or decays the update."
                )

    jax.eval_shape(trial, params, state)
    for name, (manifold, _) in steps.items():
        manifold.check(name, hosts.fetched(_by_name(params)[name]))


def _by_name(arrays: Any) -> dict[str, Any]:
    return {name_of(path): array for path, array in jax.tree.leaves_with_path(arrays)}
