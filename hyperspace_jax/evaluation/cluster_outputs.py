"""What a run that learns from pairs leaves behind: its clusters, their metrics and tables."""

import dataclasses
import functools
import json
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np

from hyperspace_jax import clustering
from hyperspace_jax.clustering.assignment import metric_for
from hyperspace_jax.data.dataset import Split
from hyperspace_jax.data.pairs import Pairs
from hyperspace_jax.errors import UserError
from hyperspace_jax.evaluation import classification, clusters
from hyperspace_jax.evaluation.count_choice import choose_count
from hyperspace_jax.evaluation.outputs import VALIDATION, Outcome
from hyperspace_jax.io import files, formatting, npz
from hyperspace_jax.jobs.learner import Inference
from hyperspace_jax.objectives import PairObjective, pair_protocol
from hyperspace_jax.runs.folder import RunFolder

FORMAT_VERSION = 1


@dataclasses.dataclass(frozen=True)
class Partition:
    """How a trained run assigns examples, with all that is needed to evaluate it again."""

    centers: np.ndarray  # [clusters, dim]; no rows if the loss assigns examples itself.
    by_angle: bool
    curve: np.ndarray  # That for K; empty if K was not read from one.
    held_out: Pairs
    facts: dict[str, float]  # Metrics that do not depend on which examples are evaluated.

    def assign(
        self, embeddings: np.ndarray, objective: PairObjective | None, inference: Inference
    ) -> np.ndarray:
        if len(self.centers) or objective is None:
            return clustering.Clusters(self.centers, metric_for(self.by_angle)).assign(embeddings)
        return inference.map(classification.best_scoring, objective, embeddings).astype(np.int64)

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


@dataclasses.dataclass
class ClusterOutcome(Outcome):
    objective: Any
    stored: Path | None = None  # A finished run's partition. Without one, it is fitted.

    @functools.cached_property
    def partition(self) -> Partition:
        return Partition.load(self.stored) if self.stored else self._fitted()

    @property
    def head(self) -> None:
        return None

    def clusters_of(self, embedded: Split) -> np.ndarray:
        return self.partition.assign(embedded.inputs, self.objective, self.inference)

    def save(self, folder: RunFolder) -> None:
        self.partition.save(folder.clusters_path)
        for name, split in (("train", self.train), ("val", self.val), ("test", self.test)):
            if split is not None:
                columns = {"cluster": self.clusters_of(split).tolist()}
                lines = formatting.by_row(columns, split.ids, split.rows)
                files.write_text(folder.table_path(name), formatting.as_csv(lines))

    def advice(self, results: Mapping[str, float]) -> str | None:
        was_given_before = self.manifest.num_clusters is not None
        return None if was_given_before else self.objective.advice(results["num_clusters"])

    def _own_figures(self, split: Split) -> dict[str, float]:
        return clusters.against_labels(self.clusters_of(split), split.labels)

    def _predicted_classes(self, split: Split) -> None:
        return None

    def _overall_figures(self) -> dict[str, float]:
        figures = dict(self.partition.facts)
        if self.dataset.train:  # Other data has no training examples for the pairs to name.
            on_pairs = clusters.against_pairs(self.clusters_of(self.train), self.partition.held_out)
            figures |= {VALIDATION + name: value for name, value in on_pairs.items()}
            if self.train.is_labelled:
                figures |= {f"train/{n}": v for n, v in self._own_figures(self.train).items()}
        return figures

    def _fitted(self) -> Partition:
        manifest, pairs, embeddings = self.manifest, self.dataset.pairs, self.train.inputs
        assert pairs is not None
        settings, count, by_angle = manifest.settings, manifest.num_clusters, manifest.on_sphere
        facts: dict[str, float] = {}
        curve, centers = np.zeros(0), embeddings[:0]
        if count is None:
            choice = choose_count(
                embeddings,
                pairs,
                on_sphere=by_angle,
                tail_fraction=settings["clusters.tail_fraction"],
                seed=settings["seed"],
            )
            count, curve = choice.count, choice.curve
            facts["clear_knee"] = int(choice.is_knee)
        if not pair_protocol.assigns_clusters(type(self.objective)):
            method, seed = settings["clusters.method"], settings["seed"]
            found = clustering.fit(
                embeddings, count, method=method, metric=metric_for(by_angle), seed=seed
            )
            if len(centers := found.centers) < count:
                warnings.warn(
                    f"The examples have too few distinct embeddings for {count} clusters, so there "
                    f"are {len(centers)}.",
                    stacklevel=2,
                )
        facts = {"num_clusters": len(centers) or count, **facts}
        facts |= {f"pairs/{name}": number for name, number in pairs.counts.items()}
        return Partition(centers, by_angle, curve, pairs.held_out, facts)
