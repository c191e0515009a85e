"""Metrics of verification and identification of faces."""

import dataclasses
import functools
import hashlib
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from hyperspace_jax import metrics, plots
from hyperspace_jax.data.faces.benchmarks import Pairs, People
from hyperspace_jax.errors import listing
from hyperspace_jax.evaluation.evaluator import EvalContext, Evaluator, Metrics, Plots
from hyperspace_jax.geometry import euclidean, sphere

Scored = dict[str, tuple[np.ndarray, np.ndarray]]  # By benchmark: scores, and who is the same.
_FARS = (0.1, 0.01, 0.001, 0.0001)
_RANKS = (1, 5, 10)


@dataclasses.dataclass
class Faces(Evaluator):
    pairs: Mapping[str, Pairs]
    people: tuple[People, People] | None  # The gallery and the probes.
    metric: str
    flip: bool
    _scored: Scored = dataclasses.field(default_factory=dict)

    def fingerprint(self) -> str:
        """A hash of its options and of its benchmarks' content."""
        parts: list[Any] = [self.metric, self.flip, *self.pairs]
        for pairs in self.pairs.values():
            parts += [
                pairs.images.digest(),
                *(a.tolist() for a in (pairs.rows, pairs.same, pairs.folds)),
            ]
        parts += [(part.images.digest(), part.labels.tolist()) for part in self.people or ()]
        return hashlib.sha256(repr(parts).encode()).hexdigest()

    def warn_of_known_people(self, trained_on: Iterable[str]) -> None:
        named = {name: pairs.people for name, pairs in self.pairs.items()}
        if self.people:
            named["The gallery"] = frozenset(self.people[0].labels.tolist())
        for name, people in named.items():
            if both := sorted(people.intersection(trained_on)):
                warnings.warn(
                    f"{name} has {len(both)} people who are also in the training data "
                    f"({listing(both, 3)}), so its metrics do not show how new people fare.",
                    stacklevel=2,
                )

    def metrics(self, context: EvalContext) -> Metrics:
        assert context.network is not None
        embed, results = functools.partial(context.network.embed, flip=self.flip), Metrics()
        for name, pairs in self.pairs.items():
            scores = self._scores(*embed(pairs.images)[pairs.rows.T])
            self._scored[name] = scores, pairs.same
            found = metrics.verify(scores, pairs.same, folds=pairs.folds)
            own = {"accuracy": found.accuracy, "accuracy/spread": found.spread}
            for far in _FARS:
                if far * (~pairs.same).sum() >= 1:  # A lower rate cannot be told from 0.
                    own[f"tar@{far}"] = metrics.tar_at_far(scores, pairs.same, far=far)
            results |= {f"verification/{name}/{key}": value for key, value in own.items()}
        if self.people:
            gallery, probes = ((embed(part.images), part.labels) for part in self.people)
            ranks = metrics.match_ranks(*probes, *gallery, metric=self.metric)
            shown = [k for k in _RANKS if k == 1 or k < len(set(gallery[1]))]
            results |= {f"identification/rank{k}": float(np.mean(ranks <= k)) for k in shown}
        return results

    def plots(self, context: EvalContext, results: Mapping[str, float]) -> Plots:
        if self._scored:
            yield "verification", plots.verification_roc(self._scored)

    def _scores(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        if self.metric == "cosine":
            return np.cos(np.asarray(sphere.angle(first, second), float))
        return -np.asarray(euclidean.distance(first, second), float)
