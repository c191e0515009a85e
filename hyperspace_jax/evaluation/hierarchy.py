"""The metrics of a run that has a label tree."""

import dataclasses

import numpy as np

from hyperspace_jax import metrics
from hyperspace_jax.losses.prototypes import clipped
from hyperspace_jax.trees import LabelTree, layout

_METRICS = ("poincare", "euclidean")


@dataclasses.dataclass(frozen=True)
class TreeJudge:
    tree: LabelTree
    c: float
    max_norm: float | None

    def figures(
        self, embeddings: np.ndarray, labels: np.ndarray, predicted: np.ndarray | None
    ) -> dict[str, float]:
        labels, figures = self.names(labels), {}
        if predicted is not None:
            judged = self.names(predicted), labels, self.tree
            figures["coarse_accuracy"] = metrics.coarse_accuracy(*judged)
            for depth in range(1, layout.depth_of(self.tree)):
                accuracy = metrics.coarse_accuracy(*judged, depth=depth)
                figures[f"coarse_accuracy/depth_{depth}"] = accuracy
        return figures | {f"cpcc/{m}": self._cpcc(embeddings, labels, m, False) for m in _METRICS}

    def details(self, embeddings: np.ndarray, labels: np.ndarray) -> dict[str, float]:
        figures = {}
        for metric in _METRICS:
            # It is exactly 0 where it is undefined, as for two classes.
            if leaves := self._cpcc(embeddings, self.names(labels), metric, True):
                figures[f"cpcc/{metric}/leaves"] = leaves
        for metric, longest in zip(_METRICS, (self.max_norm, None), strict=True):
            mean, spread = metrics.delta_rel(embeddings, metric=metric, c=self.c, max_norm=longest)
            figures |= {f"delta_rel/{metric}": mean, f"delta_rel/{metric}/spread": spread}
        gaps = metrics.spectrum_gaps(metrics.spectrum(embeddings), self.tree)
        figures |= {f"spectrum_gap/depth_{depth}": ratio for depth, (_, ratio) in gaps.items()}
        return figures | {"curvature": self.c}

    def names(self, labels: np.ndarray) -> np.ndarray:
        return np.array(self.tree.class_names)[labels]

    def tangents(self, embeddings: np.ndarray) -> np.ndarray:
        return np.asarray(clipped(embeddings, self.max_norm))

    def _cpcc(self, rows: np.ndarray, labels: np.ndarray, metric: str, leaves: bool) -> float:
        return metrics.cpcc(
            rows,
            labels,
            self.tree,
            metric=metric,
            leaves_only=leaves,
            c=self.c,
            max_norm=self.max_norm,
        )
