"""The clusters of a run that learns from pairs: how they are found, stored and applied."""

import dataclasses
import functools
import json
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from hyperspace_jax import clustering
from hyperspace_jax.clustering.assignment import metric_for
from hyperspace_jax.data.pairs import Constraints, Pairs
from hyperspace_jax.errors import UserError
from hyperspace_jax.evaluation.count_choice import choose_count
from hyperspace_jax.evaluation.evaluator import EvalContext, Predictor
from hyperspace_jax.io import files, npz
from hyperspace_jax.models.inference import Inference
from hyperspace_jax.objectives import outcomes, pair_protocol

FORMAT_VERSION = 1


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClusterSpec:
    count: int | None = None  # K. None infers it.
    tail_fraction: float = 0.05
    method: str = "kmeans"
    starts: int = 10


@dataclasses.dataclass(frozen=True)
class Partition:
    """How a trained run assigns examples, with all that is needed to evaluate it again."""

    centers: np.ndarray  # [clusters, dim]; no rows if the loss assigns examples itself.
    by_angle: bool
    curve: np.ndarray  # That for K; empty if K was not read from one.
    held_out: Pairs
    facts: dict[str, float]  # Metrics that do not depend on which examples are evaluated.

    def save(self, path: Path) -> None:
        header = files.stamp("clusters", FORMAT_VERSION)
        header |= {"by_angle": self.by_angle, "facts": self.facts}
        arrays = {"centers": self.centers, "curve": self.curve, "held_out": self.held_out.table()}
        npz.write(path, {"header": json.dumps(header), **arrays})

    @classmethod
    def load(cls, path: Path) -> Self:
        if not path.exists():
            raise UserError(
                f"{path.parent} has no {path.name}, which is written when training ends. Repeat "
                "the training command, after removing any results.json."
            )
        with npz.Archive(path) as stored:
            try:
                header = json.loads(str(stored["header"]))
                files.check_stamp(header, path, "clusters", FORMAT_VERSION)
                held_out = Pairs.from_table(stored["held_out"])
                parts = stored["centers"], header["by_angle"], stored["curve"], held_out
                return cls(*parts, header["facts"])
            except (KeyError, IndexError, AttributeError, json.JSONDecodeError) as error:
                raise UserError(
                    f"{path} is damaged ({error!r}). Restore it from a copy."
                ) from error


@dataclasses.dataclass(frozen=True, kw_only=True)
class Clusterer(Predictor):
    objective: Callable[[], Any]
    inference: Inference
    source: Path | Partition | None  # None until it is fitted.
    by_angle: bool
    spec: ClusterSpec = ClusterSpec()
    seed: int = 0

    @functools.cached_property
    def partition(self) -> Partition:
        if self.source is None:
            raise UserError(
                "A run's clusters belong to its last checkpoint. Only embed with its best."
            )
        return self.source if isinstance(self.source, Partition) else Partition.load(self.source)

    def fitted_to(self, context: EvalContext) -> Self:
        if self.source is not None or context.dataset.pairs is None:
            return self
        return dataclasses.replace(
            self, source=self._fit(context.train.inputs, context.dataset.pairs)
        )

    def predict(self, embeddings: np.ndarray) -> np.ndarray:
        if len(centers := self.partition.centers):
            return clustering.Clusters(centers, metric_for(self.by_angle)).assign(embeddings)
        found = self.inference.map(outcomes.best_scoring, self.objective(), embeddings)
        return found.astype(np.int64)

    def columns(self, embeddings: np.ndarray) -> dict[str, Sequence[object]]:
        return {"cluster": self.predict(embeddings).tolist()}

    def _fit(self, embeddings: np.ndarray, pairs: Constraints) -> Partition:
        count, by_angle, seed, facts = self.spec.count, self.by_angle, self.seed, dict[str, float]()
        curve, centers = np.zeros(0), embeddings[:0]
        if count is None:
            choice = choose_count(
                embeddings,
                pairs,
                on_sphere=by_angle,
                tail_fraction=self.spec.tail_fraction,
                seed=seed,
            )
            count, curve, facts["clear_knee"] = choice.count, choice.curve, int(choice.is_knee)
        if not pair_protocol.assigns_clusters(type(self.objective())):
            centers = clustering.fit(
                embeddings,
                count,
                method=self.spec.method,
                metric=metric_for(by_angle),
                seed=seed,
                starts=self.spec.starts,
            ).centers
            if len(centers) < count:
                warnings.warn(
                    f"The examples have too few distinct embeddings for {count} clusters, so there "
                    f"are {len(centers)}.",
                    stacklevel=2,
                )
        facts = {"num_clusters": len(centers) or count, **facts}
        facts |= {f"pairs/{name}": number for name, number in pairs.counts.items()}
        return Partition(centers, by_angle, curve, pairs.held_out, facts)
