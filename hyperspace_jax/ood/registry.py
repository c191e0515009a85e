"""The one table from names to detectors, users' additions to it, and their options."""

import dataclasses
import inspect
import re
from collections.abc import Mapping
from typing import Any, TypeVar

from hyperspace_jax.errors import UserError, listing, require, suggest
from hyperspace_jax.ood import hypercones, logits, nearby, shaping, subspaces
from hyperspace_jax.ood.protocol import Scorer
from hyperspace_jax.registry import plugins, values

AnyScorer = TypeVar("AnyScorer", bound=type[Scorer])

# By name: the scorer, and the shaping that it takes by default.
BUILT_IN: dict[str, tuple[type[Scorer], str | None]] = {
    "hac": (hypercones.Hypercones, None),
    "hac_react": (hypercones.Hypercones, "react"),
    "hac_ash": (hypercones.Hypercones, "ash_b"),
    "hac_she": (hypercones.HyperconesWithHopfield, None),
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
}
users_scorers: dict[str, type[Scorer]] = {}
# `fit` takes these itself.
_RESERVED = (
    "name",
    "features",
    "labels",
    "head",
    "calibration",
    "calibration_labels",
    "keep",
    "shaping",
    "percentile",
)


def names() -> list[str]:
    """The built-in detectors, then the registered ones."""
    return list(dict.fromkeys([*BUILT_IN, *users_scorers]))


def register_detector(name: str, scorer: AnyScorer) -> AnyScorer:
    """Makes a `Scorer` subclass available by name, in place of any earlier one, and returns it."""
    if not isinstance(name, str) or not re.fullmatch(r"[\w.:-]+", name):
        raise UserError('Give a plain name first, as in register_detector("box", Box).')
    is_scorer = inspect.isclass(scorer) and issubclass(scorer, Scorer)
    if not is_scorer or not hasattr(scorer, "fit") or scorer.score is Scorer.score:
        raise UserError(
            f'The detector "{name}" must be a subclass of hyperspace_jax.ood.Scorer, with the '
            "class method fit(cls, reference) and the method score(self, x)."
        )
    for parameter in values.parameters(scorer.fit)[1:]:
        if parameter.name in _RESERVED or parameter.default is parameter.empty:
            raise UserError(
                f'The detector "{name}" has the option "{parameter.name}". Each needs a default, '
                f"and a name other than {listing(_RESERVED)}."
            )
    users_scorers[name] = scorer
    return scorer


@dataclasses.dataclass(frozen=True)
class Choice:
    """A detector's name, with every option filled in and of the right type."""

    name: str
    scorer: Any  # A `Scorer` subclass.
    options: Mapping[str, Any]
    shaping: str | None
    percentile: float | None

    def check(self, rows: int, dim: int) -> tuple[str, ...]:
        """Refuses options that cannot work on such data, and returns what the detector needs."""
        try:
            kinds, kind, percentile = shaping.PERCENTILES, self.shaping, self.percentile
            require(kind is None or kind in kinds, "shaping", kind, f"one of {listing(kinds)}")
            if percentile is not None:
                require(0 <= percentile <= 100, "percentile", percentile, "from 0 to 100")
                require(kind is not None, "percentile", percentile, "left out, with no shaping")
            return self.scorer.check(self.options, rows, dim)
        except UserError as error:
            raise UserError(f"For {self.name}, {error}") from error


def choose(spec: str, options: Mapping[str, Any] | None = None) -> Choice:
    """Reads `name` or `name(option=value, ...)`. A `module:attribute` is imported."""
    name, given = _parse(str(spec))
    if name not in names():
        register_detector(name, plugins.import_named("detector", name, names()))
    scorer = users_scorers.get(name) or BUILT_IN[name][0]
    known = options_of(name)
    chosen = {option: default for option, (default, _) in known.items()}
    for option, value in {**given, **(options or {})}.items():
        if option not in known:
            raise UserError(f'{name} has no option "{option}". {suggest(option, known)}')
        chosen[option] = values.coerce(f"For {name}, {option}", value, known[option].kind)
    kind, percentile = chosen.pop("shaping"), chosen.pop("percentile")
    return Choice(name, scorer, chosen, kind, percentile)


def options_of(name: str) -> dict[str, values.Option]:
    scorer: Any
    scorer, kind = (users_scorers[name], None) if name in users_scorers else BUILT_IN[name]
    shared = {
        "shaping": values.Option(kind, str | None),
        "percentile": values.Option(None, float | None),
    }
    fit = hypercones.Hypercones.fit if scorer is hypercones.HyperconesWithHopfield else scorer.fit
    return values.as_options(values.parameters(fit)[1:]) | shared


def _parse(spec: str) -> tuple[str, dict[str, str]]:
    match = re.fullmatch(r"\s*([^()\s]+)\s*(?:\((.*)\))?\s*", spec)
    pairs = [item.partition("=") for item in values.split_list((match and match[2]) or "")]
    if not match or not all(equals for _, equals, _ in pairs):
        raise UserError(f'Cannot read the detector "{spec}". Write it as hac or as "hac(k=50)".')
    return match[1], {option.strip(): value.strip() for option, _, value in pairs}
