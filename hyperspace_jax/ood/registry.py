"""The one table from names to detectors, users' additions to it, and their options."""

from __future__ import annotations

import contextlib
import dataclasses
import inspect
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

import numpy as np

from hyperspace_jax.errors import UserError, listing, require
from hyperspace_jax.ood import (
    boundaries,
    combined,
    hypercones,
    logits,
    mixture,
    nearby,
    shaping,
    spheres,
    subspaces,
)
from hyperspace_jax.ood.odin import Odin
from hyperspace_jax.ood.protocol import DeviceScorer, FeatureBankScorer, Scorer
from hyperspace_jax.registry import Registry, values

AnyScorer = TypeVar("AnyScorer", bound=type[Scorer])

# By name: the scorer, and the shaping that it takes by default.
_BUILT_IN: dict[str, tuple[type[Scorer], str | None]] = {
    "hac": (hypercones.Hypercones, None),
    "hac_react": (hypercones.Hypercones, "react"),
    "hac_ash": (hypercones.Hypercones, "ash_b"),
    "hac_she": (combined.HyperconesWithHopfield, None),
    "msp": (logits.MaxProbability, None),
    "max_logit": (logits.MaxLogit, None),
    "energy": (logits.Energy, None),
    "react": (logits.Energy, "react"),
    "ash": (logits.Energy, "ash_b"),
    "scale": (logits.Energy, "scale"),
    "gen": (logits.GeneralizedEntropy, None),
    "gradnorm": (logits.GradientNorm, None),
    "kl_matching": (logits.KLMatching, None),
    "she": (logits.Hopfield, None),
    "mahalanobis": (subspaces.Mahalanobis, None),
    "ssd": (subspaces.SSD, None),
    "residual": (subspaces.Residual, None),
    "vim": (subspaces.VirtualLogit, None),
    "knn": (nearby.NearestNeighbor, None),
    "nnguide": (nearby.NeighborGuide, None),
    "entropy": (logits.Entropy, None),
    "relative_mahalanobis": (subspaces.RelativeMahalanobis, None),
    "unit_mahalanobis": (subspaces.UnitMahalanobis, None),
    "gmm": (mixture.GaussianMixture, None),
    "fdbd": (boundaries.BoundaryDistance, None),
    "nci": (boundaries.NeuralCollapse, None),
    "dice": (logits.SparseEnergy, None),
    "hac_fdbd": (combined.HyperconesWithBoundaries, None),
    "class_spheres": (spheres.ClassSpheres, None),
    "odin": (Odin, None),
}
_SHAPING = ("shaping", "percentile")


class _Detectors(Registry):
    def parameters(self, part: Any) -> list[inspect.Parameter] | None:
        if not (inspect.isclass(part) and issubclass(part, Scorer)) or part.score is Scorer.score:
            return None
        owner = hypercones.Hypercones if issubclass(part, combined.Combined) else part
        return super().parameters(getattr(owner, "fit", None))

    def options(self, name: str) -> dict[str, values.Option]:
        own, kind = super().options(name), None if name in self.users else _BUILT_IN[name][1]
        shared = values.Option(kind, str | None), values.Option(None, float | None)
        return own if self.known(name) is Odin else own | dict(zip(_SHAPING, shared, strict=True))


DETECTORS = _Detectors(
    "detector",
    {name: scorer for name, (scorer, _) in _BUILT_IN.items()},
    1,
    "a subclass of hyperspace_jax.ood.Scorer, with the class method fit(cls, reference) and the "
    "method score(self, x)",
    # `fit` takes these itself.
    ("name", "features", "labels", "head", "calibration", "calibration_labels", "keep", *_SHAPING),
)


def names() -> list[str]:
    """The built-in detectors, then the registered ones. `odin`, which needs a run, is left out.

    Returns:
        The names that `fit` takes.

    Examples:
        >>> "hac" in names()
        True
    """
    return [name for name in DETECTORS.names() if DETECTORS.known(name) is not Odin]


def register_detector(name: str, scorer: AnyScorer) -> AnyScorer:
    """Makes a `Scorer` subclass available by name, in place of any earlier one, and returns it.

    Args:
        name: Its name in `fit`, `compare_detectors` and `config.ood.detectors`.
        scorer: A subclass of `Scorer`.

    Returns:
        The class, unchanged.

    Examples:
        >>> class Length(hx.ood.Scorer):
        ...     @classmethod
        ...     def fit(cls, reference):
        ...         return cls()
        ...
        ...     def score(self, x):
        ...         return np.linalg.norm(x, axis=1)
        >>> _ = register_detector("length", Length)
        >>> hx.ood.fit("length", np.eye(2)).score([[3, 4]]).tolist()
        [5.0]
    """
    return DETECTORS.register(name, scorer)


def can_share(scorer: type[Scorer]) -> bool:
    """A user's subclass may keep other arrays than those that `refilled` would make."""
    return issubclass(scorer, FeatureBankScorer) and scorer in DETECTORS.built_in.values()


@dataclasses.dataclass(frozen=True)
class DetectorChoice:
    """A detector's name, with every option filled in and of the right type."""

    name: str
    scorer: Any  # A `Scorer` subclass.
    options: Mapping[str, Any]
    shaping: str | None
    percentile: float | None

    def check(self, rows: int, dim: int) -> tuple[str, ...]:
        """Refuses options that cannot work on such data, and returns what the detector needs."""
        with self._named():
            kinds, kind, percentile = shaping.PERCENTILES, self.shaping, self.percentile
            require(kind is None or kind in kinds, "shaping", kind, f"one of {listing(kinds)}")
            if percentile is not None:
                is_fraction = 0 < percentile < 1  # As pytorch-ood takes it.
                holds = 0 <= percentile <= 100 and not is_fraction
                require(holds, "percentile", percentile, "from 0 to 100, and no fraction of 1")
                require(kind is not None, "percentile", percentile, "left out, with no shaping")
            return self.scorer.check(self.options, rows, dim)

    def check_classes(self, labels: np.ndarray, dim: int) -> None:
        """Refuses the classes of these indices, if the detector cannot work on them."""
        if issubclass(self.scorer, DeviceScorer):
            with self._named():
                self.scorer.check_classes(np.unique(labels, return_counts=True)[1], dim)

    @contextlib.contextmanager
    def _named(self) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            raise UserError(f"For {self.name}, {error}") from error


def choose(spec: str, options: Mapping[str, Any] | None = None) -> DetectorChoice:
    """Reads `name` or `name(option=value, ...)`. A `module:attribute` is imported."""
    choice = DETECTORS.choose(spec, options)
    own = dict(choice.options)
    kind, percentile = (own.pop(option, None) for option in _SHAPING)
    return DetectorChoice(choice.name, choice.part, own, kind, percentile)
