"""The plots that a run leaves behind."""

from collections.abc import Iterator, Mapping

from matplotlib.figure import Figure

from hyperspace_jax import metrics, plots
from hyperspace_jax.data.dataset import Split
from hyperspace_jax.evaluation.cluster_outputs import ClusterOutcome
from hyperspace_jax.evaluation.hierarchy import TreeJudge
from hyperspace_jax.evaluation.outputs import Outcome
from hyperspace_jax.runs.folder import RunFolder

Named = Iterator[tuple[str, Figure]]
_MOST_REGIONS = 100
_MOST_DRAWN = 10_000


def draw(outcome: Outcome, folder: RunFolder, results: Mapping[str, float]) -> Named:
    settings = outcome.manifest.settings
    method = f"{settings['loss.name']} + {settings['tree_loss.name']}".removesuffix(" + none")
    if outcome.test is not None:
        split, rows, prefix = outcome.test, "test", ""
    elif outcome.val is not None:
        split, rows, prefix = outcome.val, "validation", "val/"
    else:
        split, rows, prefix = outcome.train_sample(_MOST_DRAWN), "training", "train/"
    correct = results.get(f"{prefix}accuracy", results.get(f"{prefix}cluster_accuracy"))
    title = f"{method}: {rows} examples" + ("" if correct is None else f", {correct:.1%} correct")

    yield "curves", plots.training_curves(folder.history(), title=method)
    if isinstance(outcome, ClusterOutcome):
        yield from _of_clusters(outcome, split, title, method)
    else:
        proxies, names = outcome.proxies, outcome.manifest.classes.names
        points = split.inputs, split.labels
        predict = outcome.classes_at if len(names) <= _MOST_REGIONS else None
        figure = plots.embeddings(
            *points, proxies=proxies, class_names=names, predict=predict, title=title
        )
        yield "embeddings", figure
        yield "similarities", plots.similarities(*points, title=title)
        found = outcome.predictions(split)
        stated = {"As trained": found.confidence}
        if outcome.temperature is not None:
            stated[f"At temperature {outcome.temperature:.3g}"] = found.scaled_confidence
        yield (
            "reliability",
            plots.reliability(stated, found.best[:, 0] == split.labels, title=title),
        )
    if split.is_labelled and (judge := outcome.tree_judge):
        yield from of_tree(judge, split, title)


def of_tree(judge: TreeJudge, split: Split, title: str) -> Named:
    nodes = (judge.tangents(split.inputs), judge.names(split.labels), judge.tree)
    yield "poincare_disk", plots.poincare_disk(*nodes, c=judge.c, title=title)
    yield "class_distances", plots.class_distances(*nodes, c=judge.c, title=title)
    yield "spectrum", plots.spectrum(metrics.spectrum(split.inputs), judge.tree, title=title)


def _of_clusters(outcome: ClusterOutcome, split: Split, title: str, method: str) -> Named:
    partition = outcome.partition
    count = int(partition.facts["num_clusters"])
    labels, names = split.labels, outcome.manifest.classes.names
    if not split.is_labelled:
        labels, names = outcome.clusters_of(split), tuple(f"cluster {n}" for n in range(count))
    if partition.by_angle:
        yield "sphere", plots.sphere(split.inputs, labels, class_names=names, title=title)
    yield "tsne", plots.tsne(split.inputs, labels, class_names=names, title=title)
    if len(partition.curve):
        knee = count if partition.facts["clear_knee"] else None
        yield "count_curve", plots.count_curve(partition.curve, knee, title=method)
