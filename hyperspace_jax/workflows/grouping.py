"""`hyperspace cluster` with no pairs: k-means on standardised features."""

import functools
import warnings
from collections.abc import Mapping

import numpy as np
from sklearn import metrics, preprocessing

from hyperspace_jax import clustering, plots
from hyperspace_jax.clustering.assignment import check_count, sample
from hyperspace_jax.data import arrays, opening, sources
from hyperspace_jax.data.dataset import filled
from hyperspace_jax.errors import UserError
from hyperspace_jax.evaluation import agreement
from hyperspace_jax.evaluation.count_choice import best_count
from hyperspace_jax.io import files, outputs
from hyperspace_jax.plots import canvas
from hyperspace_jax.tables.column_spec import ColumnSpec
from hyperspace_jax.workflows import text_embedding
from hyperspace_jax.workflows.applying import write_rows

_SEARCH_SIZE = 3000
_MAX_CLUSTERS = 200
_WEAK = 0.25  # Kaufman and Rousseeuw read a mean silhouette below this as no real structure.


def cluster_rows(
    data: str, out: files.PathLike, count: int | None, column_spec: ColumnSpec, encoder: str | None
) -> Mapping[str, float]:
    """Writes each example's cluster and a picture, and returns the metrics."""
    given = sources.read_source(data, needs_labels=False, column_spec=column_spec)
    given = text_embedding.embedded(given, encoder, data)
    if opening.has_images(given) or np.ndim(given.get("x_train", ())) > 2:
        raise UserError(f"{data} holds images. Make embeddings first, with `hyperspace embed`.")
    classes, centred = arrays.classes_in(given, arrays.LABELS, data), arrays.centred(given, None)[0]
    dataset = arrays.build_dataset(centred, data, needs_labels=False, classes=classes)
    train = (dataset := filled(dataset)).train
    scaler = preprocessing.StandardScaler()
    points = scaler.fit_transform(train.inputs.astype(float))
    few = points[sample(len(points), _SEARCH_SIZE, seed=0)]
    distinct = len(np.unique(few, axis=0))
    if count is not None:
        check_count(count, len(train), "--clusters")
    elif min(distinct + 1, len(few)) < 3:
        raise UserError(f"{data} has too few distinct examples to infer K. Pass --clusters.")
    folder = outputs.claimed(out, "clustering", {"data": dataset.fingerprint(), "clusters": count})

    @functools.cache
    def merit(count: int) -> float:
        return _silhouette(few, clustering.fit(few, count, metric="euclidean"))

    chosen = count or best_count(merit, 2, min(distinct, len(few) - 1, _MAX_CLUSTERS))
    clusters = clustering.fit(points, chosen, metric="euclidean")
    results = {"num_clusters": len(clusters.centers), "silhouette": _silhouette(few, clusters)}
    if not count and results["silhouette"] < _WEAK:
        warnings.warn(
            f"K = {chosen} has the best silhouette, but its clusters are not well apart. Pass "
            "--clusters if you know K, or --pairs to say what belongs together.",
            stacklevel=2,
        )
    for name, prefix in (("test", ""), ("val", "val/"), ("train", "train/")):
        if split := getattr(dataset, name):
            found = clusters.assign(scaler.transform(split.inputs.astype(float)))
            write_rows(folder.table_path(name), split, {"cluster": found.tolist()})
            scores = agreement.against_labels(found, split.labels) if split.is_labelled else {}
            results |= {prefix + metric: value for metric, value in scores.items()}
    names = [f"cluster {number}" for number in range(len(clusters.centers))]
    picture = plots.tsne(few, clusters.assign(few), class_names=names, title="Clusters, by k-means")
    canvas.save_all([("tsne", picture)], folder.plots_path)
    files.write_json(folder.results_path, results)
    return results


def _silhouette(points: np.ndarray, clusters: clustering.Clusters) -> float:
    """The silhouette score, or 0 where it is undefined."""
    found = clusters.assign(points)
    is_defined = 1 < len(np.unique(found)) < len(points)
    return float(metrics.silhouette_score(points, found)) if is_defined else 0.0
