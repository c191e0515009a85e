"""The plots of a set of detectors, for a run folder or for `hyperspace ood`."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from hyperspace_jax import metrics, ood, plots
from hyperspace_jax.data.dataset import Dataset
from hyperspace_jax.evaluation.detection import Scores


def draw(
    scored: Mapping[str, Scores], embedded: Dataset, saved: Path | None
) -> Iterator[tuple[str, Figure]]:
    """ROC curves for each OOD set; the rest for `hac` and for the best detector."""
    for at, source in enumerate(embedded.ood_sets if scored else ()):
        pairs = {name: (s.id_scores, s.ood_scores[source]) for name, s in scored.items()}
        stem = source if re.fullmatch(r"[\w-]{1,80}", source) else str(at)
        yield f"roc_{stem}", plots.roc_curves(pairs, title=f"OOD examples: {source}")

    def merit(name: str) -> float:
        return sum(
            metrics.auroc(scored[name].id_scores, s) for s in scored[name].ood_scores.values()
        )

    cones = [name for name in scored if name.partition("(")[0] == "hac"]
    for name in dict.fromkeys(cones[:1] + sorted(scored, key=merit, reverse=True)[:1]):
        scores, train = scored[name], embedded.train
        yield (
            f"scores_{name}",
            plots.score_histograms(
                scores.id_scores, scores.ood_scores, threshold=scores.threshold, title=name
            ),
        )
        if saved and embedded.input_shape == (2,) and scores.threshold is not None:
            yield (
                f"contour_{name}",
                plots.detector_contour(
                    ood.load(saved / f"{name}.npz"),
                    train.inputs,
                    np.array([*embedded.classes.names, "in-distribution"])[train.labels],
                    ood_embeddings=np.concatenate([train.inputs[:0], *embedded.ood_sets.values()]),
                    title=f"{name}, with its training examples",
                ),
            )
