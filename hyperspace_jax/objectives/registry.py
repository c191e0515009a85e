"""The one table from names to objectives, and users' additions to it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Container
from typing import Any, TypeVar

from flax import nnx

from hyperspace_jax.errors import UserError
from hyperspace_jax.models.task import Task
from hyperspace_jax.objectives import (
    angular,
    contrastive,
    episodes,
    pair_centers,
    pair_heads,
    pairwise,
    proxies,
    radial,
    softmax,
    sphere_pair,
)
from hyperspace_jax.objectives.function import FunctionObjective
from hyperspace_jax.objectives.pair_protocol import PairObjective
from hyperspace_jax.objectives.protocol import Objective
from hyperspace_jax.objectives.spaces import InSpace
from hyperspace_jax.registry import Choice, Registry, values

Loss = Callable[..., Any]  # A subclass of `Objective` or `PairObjective`, or a plain function.
AnyLoss = TypeVar("AnyLoss", bound=Loss)

BUILT_IN: dict[str, Loss] = {
    "cross_entropy": softmax.CrossEntropy,
    "distarc": radial.DistArc,
    "normface": angular.NormFace,
    "cosface": angular.CosFace,
    "arcface": angular.ArcFace,
    "large_margin_softmax": softmax.LargeMarginSoftmax,
    "sphereface": softmax.SphereFace,
    "sphereface2": angular.SphereFace2,
    "noisy_softmax": softmax.NoisySoftmax,
    "center": softmax.Center,
    "orthogonal_projection": softmax.OrthogonalProjection,
    "supcon": contrastive.SupCon,
    "virtual_softmax": softmax.VirtualSoftmax,
    "logit_norm": softmax.LogitNorm,
    "cider": contrastive.CIDER,
    "proxy_anchor": proxies.ProxyAnchor,
    "proxy_nca": proxies.ProxyNCA,
    "soft_triple": proxies.SoftTriple,
    "subcenter_arcface": proxies.SubCenterArcFace,
    "hyperbolic_softmax": proxies.HyperbolicSoftmax,
    "contrastive": pairwise.Contrastive,
    "triplet": pairwise.Triplet,
    "multi_similarity": pairwise.MultiSimilarity,
    "circle": pairwise.Circle,
    "ntxent": pairwise.NTXent,
    "prototypical": episodes.Prototypical,
    "sphere_pair": sphere_pair.SpherePair,
    "vanilla_dcc": pair_heads.VanillaDCC,
    "volmax_dcc": pair_heads.VolMaxDCC,
    "cidec": pair_centers.CIDEC,
    "dcgmm": pair_centers.DCGMM,
    "sdec": pair_centers.SDEC,
    "auto_embedder": pair_heads.AutoEmbedder,
}


class _Losses(Registry):
    def parameters(self, part: Any) -> list[inspect.Parameter] | None:
        if _is_objective(part):
            own = values.parameters_after(part, 2)
            is_passed_on = issubclass(part, InSpace) and inspect.getfullargspec(part.__init__).varkw
            return [*own, *(self.parameters(part.__base__) or ())] if own and is_passed_on else own
        return None if inspect.isclass(part) else super().parameters(part)

    def check(self, name: str, part: Any, bound: Container[str] = ()) -> None:
        super().check(name, part, bound)
        if hasattr(part, "row_loss"):  # Its term would be left out in silence.
            raise UserError(f'The loss "{name}" has a method "row_loss". Call it example_loss.')
        base = PairObjective if takes_pairs(part) else Objective
        of_labels = ("loss", "scores") if predicts_classes(part) else ("loss",)
        for method in ("pair_loss",) if takes_pairs(part) else of_labels:
            if getattr(part, method, None) is getattr(base, method):
                raise UserError(f'The loss "{name}" has no method "{method}". Define it.')


LOSSES = _Losses(
    "loss",
    BUILT_IN,
    3,
    "a function of (embeddings, weights, labels), or a subclass of hx.Objective or "
    "hx.PairObjective whose __init__ takes (task, rngs)",
    name_pattern=".+",
)


def register_loss(name: str, loss: AnyLoss) -> AnyLoss:
    """Makes a loss available as `config.loss.name = name`, and returns it.

    Registering a name again replaces it, so that a notebook cell can be rerun. A user's name
    also takes precedence over a built-in one, so a release that adds a loss breaks no program.

    Args:
        name: Its name in configs and run folders.
        loss: A subclass of `Objective` or `PairObjective`, or a function
            `(embeddings, weights, labels) -> [examples]`. Further parameters become config options,
            and need defaults.

    Returns:
        The part, unchanged.

    Examples:
        >>> def doubled(embeddings, weights, labels, *, factor=2.0):
        ...     return factor * hx.losses.cross_entropy(embeddings, weights, labels)
        >>> _ = register_loss("doubled", doubled)
        >>> hx.get_config("distarc:vectors", {"loss.name": "doubled"}).loss.factor
        2.0
    """
    return LOSSES.register(name, loss)


def build(loss: Choice, task: Task, rngs: nnx.Rngs) -> Any:
    if _is_objective(loss.part):
        return loss(task, rngs)
    return FunctionObjective(loss.part, task, rngs, **dict(loss.options))


def takes_pairs(loss: Loss) -> bool:
    return inspect.isclass(loss) and issubclass(loss, PairObjective)


def predicts_classes(loss: Loss) -> bool:
    return getattr(loss, "predicts_classes", True)


def _is_objective(loss: Loss) -> bool:
    return inspect.isclass(loss) and issubclass(loss, Objective | PairObjective)
