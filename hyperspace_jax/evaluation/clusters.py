"""The metrics, tables and plots of a run's clusters."""

from collections.abc import Mapping

from hyperspace_jax import plots
from hyperspace_jax.data.dataset import Split
from hyperspace_jax.evaluation import agreement
from hyperspace_jax.evaluation.evaluator import EvalContext, Evaluator, Metrics, Plots
from hyperspace_jax.io import files, formatting
from hyperspace_jax.training.selection import VALIDATION


class Clustering(Evaluator):
    def on_split(self, context: EvalContext, split: Split) -> Metrics:
        return agreement.against_labels(context.predictor.predict(split.inputs), split.labels)

    def metrics(self, context: EvalContext) -> Metrics:
        clusterer = context.predictor
        found = super().metrics(context) | clusterer.partition.facts
        if context.dataset.train:  # Other data has no training examples for the pairs to name.
            train, held_out = context.train, clusterer.partition.held_out
            on_pairs = agreement.against_pairs(clusterer.predict(train.inputs), held_out)
            found |= {VALIDATION + name: value for name, value in on_pairs.items()}
            if train.is_labelled:
                found |= {f"train/{n}": v for n, v in self.on_split(context, train).items()}
        if out := context.out:
            clusterer.partition.save(out.clusters_path)
            for name in ("train", "val", "test"):
                if split := getattr(context, name):
                    lines = formatting.by_row(
                        clusterer.columns(split.inputs), split.ids, split.rows, split.carried
                    )
                    files.write_text(out.table_path(name), formatting.as_csv(lines))
        return found

    def plots(self, context: EvalContext, results: Mapping[str, float]) -> Plots:
        (split, title), partition = context.shown(results), context.predictor.partition
        count = int(partition.facts["num_clusters"])
        labels, names = split.labels, context.dataset.all_classes.names
        if not split.is_labelled:
            labels = context.predictor.predict(split.inputs)
            names = tuple(f"cluster {number}" for number in range(count))
        if partition.by_angle:
            yield "sphere", plots.sphere(split.inputs, labels, class_names=names, title=title)
        yield "tsne", plots.tsne(split.inputs, labels, class_names=names, title=title)
        if len(partition.curve):
            knee = count if partition.facts["clear_knee"] else None
            yield "count_curve", plots.count_curve(partition.curve, knee, title=context.name)

    def advice(self, context: EvalContext, results: Mapping[str, float]) -> str | None:
        clusterer = context.predictor  # A count that was given had its advice before training.
        return (
            None if clusterer.spec.count else clusterer.objective().advice(results["num_clusters"])
        )
