"""The metrics that a run leaves behind."""

import dataclasses
import functools
from collections.abc import Iterable, Mapping

import jax
import numpy as np

from hyperspace_jax.clustering.assignment import sample
from hyperspace_jax.data.dataset import Dataset, Split
from hyperspace_jax.distributed import hosts
from hyperspace_jax.evaluation import confidence, detection, embeddings, faces
from hyperspace_jax.evaluation.hierarchy import TreeJudge
from hyperspace_jax.evaluation.network import Network
from hyperspace_jax.jobs.learner import Inference
from hyperspace_jax.models.encoder import Encoder
from hyperspace_jax.objectives import Objective, heads
from hyperspace_jax.ood import Detector
from hyperspace_jax.runs.folder import Manifest, RunFolder

VALIDATION = "val/"
CURVATURE_ROWS = 4096
_POINT_ROWS = 16_384


def for_steering(results: Mapping[str, float]) -> dict[str, float]:
    """The validation metrics under their plain names. Test examples steer nothing."""
    return {
        name.removeprefix(VALIDATION): value
        for name, value in results.items()
        if name.startswith(VALIDATION)
    }


@dataclasses.dataclass
class Outcome:
    """A trained network on a data set. Each split is embedded once, and only if it is needed."""

    encoder: Encoder
    objective: Objective
    inference: Inference
    manifest: Manifest
    dataset: Dataset
    known: Mapping[str, float] = dataclasses.field(default_factory=dict)  # The run's own metrics.

    @functools.cached_property
    def train(self) -> Split:
        return self._embedded(self.dataset.train)

    @functools.cached_property
    def val(self) -> Split | None:
        return self.dataset.val and self._embedded(self.dataset.val)

    @functools.cached_property
    def test(self) -> Split | None:
        return self.dataset.test and self._embedded(self.dataset.test)

    @functools.cached_property
    def embedded(self) -> Dataset:
        sets = self.dataset.ood_sets.items()
        ood_sets = {name: self.inference.embed(self.encoder, rows) for name, rows in sets}
        return Dataset(self.dataset.classes, self.train, self.val, self.test, ood_sets)

    @property
    def head(self) -> tuple[np.ndarray, np.ndarray | None] | None:
        return jax.tree.map(hosts.fetched, self.objective.head())

    @property
    def proxies(self) -> np.ndarray | None:
        if len(self.manifest.classes) > heads.MOST_GATHERED:
            return None
        return jax.tree.map(hosts.fetched, self.objective.proxies())

    @functools.cached_property
    def tree_judge(self) -> TreeJudge | None:
        if self.manifest.tree is None:
            return None
        # The curvature follows the training examples, wherever they or their metric are at hand.
        ball, rows = self.manifest.ball, self.dataset.train or self.dataset.test or self.train
        few = rows.take(sample(len(rows), CURVATURE_ROWS, seed=0))
        c = self.known.get("curvature") or float(ball.curvature_for(self._embedded(few).inputs))
        return TreeJudge(self.manifest.tree, c, ball.max_norm)

    @functools.cached_property
    def temperature(self) -> float | None:
        """Fitted on the run's validation examples, if it has any."""
        if self.val is None or "temperature" in self.known:
            return self.known.get("temperature")
        return self.inference.temperature(self.objective, self.val, len(self.manifest.classes))

    def predictions(self, split: Split) -> confidence.Predictions:
        return self.inference.predictions(self.objective, split.inputs, self.temperature or 1)

    def train_sample(self, most: int) -> Split:
        rows = self.dataset.train
        return (
            self.train
            if len(rows) <= most
            else self._embedded(rows.take(sample(len(rows), most, 0)))
        )

    def classes_at(self, points: np.ndarray) -> np.ndarray:
        inference = dataclasses.replace(self.inference, block_rows=_POINT_ROWS)
        return inference.predict(self.objective, points)["accuracy"]

    def score(self, detectors: Iterable[tuple[str, Detector]]) -> dict[str, detection.Scores]:
        wanted = self.manifest.settings["ood.detectors"]
        return detection.score_each(detectors, self.embedded) if wanted else {}

    def judge_faces(self, plan: faces.Plan) -> tuple[dict[str, float], faces.Scored]:
        network = Network(self.encoder, self.inference, self.manifest.reader)
        flip = self.manifest.settings["faces.flip"]
        return plan.judge(functools.partial(network.embed, flip=flip))

    def results(self, scored: Mapping[str, detection.Scores]) -> dict[str, float]:
        """The content of `results.json`: test metrics under plain names, then validation's."""
        test = self._figures(self.test, in_full=True)
        val = as_validation(self._figures(self.val, in_full=not test))
        detected = detection.figures(scored, on_test_split=self.test is not None)
        skipped = {} if self.dataset.skipped is None else {"skipped_images": self.dataset.skipped}
        return test | detected | self._overall_figures() | skipped | val

    def save(self, folder: RunFolder) -> None:
        """Writes what the checkpoint and the metrics do not hold."""

    def advice(self, results: Mapping[str, float]) -> str | None:
        validation = for_steering(results)
        return self.objective.advice(validation) if validation else None

    def _own_figures(self, split: Split) -> dict[str, float]:
        figures = self.inference.figures(self.objective, split)
        if not np.isfinite(split.inputs).all():
            return figures
        classes, is_scaled = len(self.manifest.classes), self.temperature is not None
        figures |= self.predictions(split).figures(
            split.labels, classes=classes, is_scaled=is_scaled
        )
        if self.temperature is not None and split is (self.test or self.val):
            figures["temperature"] = self.temperature
        return figures

    def _predicted_classes(self, split: Split) -> np.ndarray | None:
        return self.inference.predict(self.objective, split.inputs)["accuracy"]

    def _overall_figures(self) -> dict[str, float]:
        return {}

    def _figures(self, split: Split | None, *, in_full: bool) -> dict[str, float]:
        if split is None or not split.is_labelled:
            return {}
        rows, labels = split.inputs, split.labels
        figures = self._own_figures(split)
        if self.tree_judge:
            figures |= self.tree_judge.figures(rows, labels, self._predicted_classes(split))
            figures |= self.tree_judge.details(rows, labels) if in_full else {}
        has_train = self.dataset.train and self.dataset.train.is_labelled
        if has_train and self.manifest.settings["evaluation.probes"]:
            figures |= embeddings.probes(self.train, split, "cosine")[0]
        if self.manifest.settings["evaluation.kmeans"]:
            figures |= embeddings.kmeans(split, "cosine")
        return figures

    def _embedded(self, split: Split) -> Split:
        return dataclasses.replace(split, inputs=self.inference.embed(self.encoder, split.inputs))


def as_validation(figures: Mapping[str, float]) -> dict[str, float]:
    return {VALIDATION + name: value for name, value in figures.items()}
