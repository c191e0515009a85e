"""The one table from names to objectives, and users' additions to it."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from flax import nnx

from hyperspace_jax.errors import UserError
from hyperspace_jax.objectives.angular import ArcFace, CosFace, NormFace, SphereFace2
from hyperspace_jax.objectives.contrastive import SupCon
from hyperspace_jax.objectives.function import FunctionObjective
from hyperspace_jax.objectives.pair_centers import CIDEC, DCGMM, SDEC
from hyperspace_jax.objectives.pair_heads import AutoEmbedder, VanillaDCC, VolMaxDCC
from hyperspace_jax.objectives.pair_protocol import PairObjective
from hyperspace_jax.objectives.protocol import Objective, Task
from hyperspace_jax.objectives.radial import DistArc
from hyperspace_jax.objectives.softmax import (
    Center,
    CrossEntropy,
    LargeMarginSoftmax,
    NoisySoftmax,
    OrthogonalProjection,
    SphereFace,
    VirtualSoftmax,
)
from hyperspace_jax.objectives.sphere_pair import SpherePair
from hyperspace_jax.registry import plugins, values

Loss = Callable[..., Any]  # A subclass of `Objective` or `PairObjective`, or a plain function.
AnyLoss = TypeVar("AnyLoss", bound=Loss)

BUILT_IN: dict[str, Loss] = {
    "cross_entropy": CrossEntropy,
    "distarc": DistArc,
    "normface": NormFace,
    "cosface": CosFace,
    "arcface": ArcFace,
    "large_margin_softmax": LargeMarginSoftmax,
    "sphereface": SphereFace,
    "sphereface2": SphereFace2,
    "noisy_softmax": NoisySoftmax,
    "center": Center,
    "orthogonal_projection": OrthogonalProjection,
    "supcon": SupCon,
    "virtual_softmax": VirtualSoftmax,
    "sphere_pair": SpherePair,
    "vanilla_dcc": VanillaDCC,
    "volmax_dcc": VolMaxDCC,
    "cidec": CIDEC,
    "dcgmm": DCGMM,
    "sdec": SDEC,
    "auto_embedder": AutoEmbedder,
}
_users_losses: dict[str, Loss] = {}


def register_loss(name: str, loss: AnyLoss) -> AnyLoss:
    """Makes a loss available as `config.loss.name = name`, and returns it.

    Registering a name again replaces it, so that a notebook cell can be rerun. A user's name
    also takes precedence over a built-in one, so a release that adds a loss breaks no program.

    Args:
        name: Its name in configs and run folders.
        loss: A subclass of `Objective` or `PairObjective`, or a function
            `(embeddings, weights, labels) -> [examples]`. Further parameters become config options,
            and need defaults.
    """
    if not isinstance(name, str) or not name:
        raise UserError('Give the name first, as in register_loss("my_loss", my_loss).')
    _check(name, loss)
    _users_losses[name] = loss
    return loss


def registered(name: str) -> Loss | None:
    """The user's loss of this name, if this process has it. Never imports anything."""
    return _users_losses.get(name)


def find(name: str) -> Loss:
    """The loss of this name. `module:attribute` is imported, so pass only names a user typed."""
    if loss := registered(name) or BUILT_IN.get(name):
        return loss
    return register_loss(name, plugins.import_named("loss", name, [*BUILT_IN, *_users_losses]))


def fixed_arguments(loss: Loss) -> int:
    """How many leading parameters the library supplies. The rest are options."""
    return 2 if _is_objective(loss) else 3


def build(loss: Loss, task: Task, rngs: nnx.Rngs, options: dict[str, Any]) -> Any:
    if _is_objective(loss):
        return loss(task, rngs, **options)
    return FunctionObjective(loss, task, rngs, **options)


def takes_pairs(loss: Loss) -> bool:
    return inspect.isclass(loss) and issubclass(loss, PairObjective)


def _is_objective(loss: Loss) -> bool:
    return inspect.isclass(loss) and issubclass(loss, Objective | PairObjective)


def _check(name: str, loss: Loss) -> None:
    if (
        not callable(loss)
        or (inspect.isclass(loss) and not _is_objective(loss))
        or len(values.parameters(loss)) < fixed_arguments(loss)
    ):
        raise UserError(
            f'The loss "{name}" must be a function of (embeddings, weights, labels), or a '
            "subclass of hx.Objective or hx.PairObjective whose __init__ takes (task, rngs)."
        )
    for option in values.parameters(loss)[fixed_arguments(loss) :]:
        if option.name == "name":
            raise UserError(f'The loss "{name}" has an option called "name". Rename it.')
        if option.default is option.empty:
            raise UserError(f'The loss "{name}" has no default for "{option.name}". Give it one.')
    if _is_objective(loss):
        base = PairObjective if takes_pairs(loss) else Objective
        for method in ("pair_loss",) if takes_pairs(loss) else ("loss", "scores"):
            if getattr(loss, method) is getattr(base, method):
                raise UserError(f'The loss "{name}" has no method "{method}". Define it.')
