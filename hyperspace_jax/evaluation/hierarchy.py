"""How well embeddings fit a label tree."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from hyperspace_jax import metrics, plots
from hyperspace_jax.data.dataset import Split
from hyperspace_jax.evaluation.evaluator import (
    CURVATURE_SAMPLE,
    EvalContext,
    Evaluator,
    Metrics,
    Plots,
)
from hyperspace_jax.losses.prototypes import clipped
from hyperspace_jax.trees import LabelTree, layout
from hyperspace_jax.trees.ball import Ball

_DISTANCES = ("poincare", "euclidean")


@dataclasses.dataclass
class Hierarchy(Evaluator):
    tree: LabelTree
    ball: Ball
    curvature: float | None = None  # With None, it follows the training embeddings.

    def on_split(self, context: EvalContext, split: Split) -> Metrics:
        if not self._covers(split):
            return {}
        x, labels, c, found = split.inputs, self._names(split.labels), self._c(context), {}
        predicted = context.predictor.classes_of(x) if context.predictor else context.probed(split)
        if predicted is not None:
            coarse = functools.partial(metrics.coarse_accuracy, self._names(predicted), labels)
            found["coarse_accuracy"] = coarse(self.tree)
            for depth in range(1, layout.depth_of(self.tree)):
                found[f"coarse_accuracy/depth_{depth}"] = coarse(self.tree, depth=depth)
        cpcc = functools.partial(
            metrics.cpcc, x, labels, self.tree, c=c, max_norm=self.ball.max_norm
        )
        found |= {f"cpcc/{metric}": cpcc(metric=metric, leaves_only=False) for metric in _DISTANCES}
        if split is not (context.test or context.val):  # The rest is slower, and only describes.
            return found
        for metric in _DISTANCES:
            # It is exactly 0 where it is undefined, as for two classes.
            if leaves := cpcc(metric=metric, leaves_only=True):
                found[f"cpcc/{metric}/leaves"] = leaves
        for metric, longest in zip(_DISTANCES, (self.ball.max_norm, None), strict=True):
            mean, spread = metrics.delta_rel(x, metric=metric, c=c, max_norm=longest)
            found |= {f"delta_rel/{metric}": mean, f"delta_rel/{metric}/spread": spread}
        gaps = metrics.spectrum_gaps(metrics.spectrum(x), self.tree)
        found |= {f"spectrum_gap/depth_{depth}": ratio for depth, (_, ratio) in gaps.items()}
        return found | {"curvature": c}

    def plots(self, context: EvalContext, results: Mapping[str, float]) -> Plots:
        split, title = context.shown(results)
        if self._covers(split):
            tangents, c = np.asarray(clipped(split.inputs, self.ball.max_norm)), self._c(context)
            nodes = tangents, self._names(split.labels), self.tree
            yield "poincare_disk", plots.poincare_disk(*nodes, c=c, title=title)
            yield "class_distances", plots.class_distances(*nodes, c=c, title=title)
            yield "spectrum", plots.spectrum(metrics.spectrum(split.inputs), self.tree, title=title)

    def explored(self, context: EvalContext, split: Split) -> dict[str, Any]:
        if not self._covers(split):
            return {}
        tangents = np.asarray(clipped(split.inputs, self.ball.max_norm))
        return {"embeddings": tangents, "tree": self.tree, "c": self._c(context)}

    def _covers(self, split: Split) -> bool:
        """The tree has only the training classes."""
        return split.is_labelled and split.labels.max() < len(self.tree.class_names)

    def _c(self, context: EvalContext) -> float:
        if not self.curvature:
            few = context.train_sample(CURVATURE_SAMPLE)
            self.curvature = float(self.ball.curvature_for(few.inputs))
        return self.curvature

    def _names(self, labels: np.ndarray) -> np.ndarray:
        return np.array(self.tree.class_names)[labels]
