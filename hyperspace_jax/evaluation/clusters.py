"""The metrics, tables and plots of a run's clusters."""

from collections.abc import Mapping

from hyperspace_jax import plots
from hyperspace_jax.data.dataset import Split
from hyperspace_jax.evaluation import agreement
from hyperspace_jax.evaluation.evaluator import Evaluator, Metrics, Plots, Subject
from hyperspace_jax.io import files, formatting
from hyperspace_jax.training.selection import VALIDATION


class Clustering(Evaluator):
    def on_split(self, subject: Subject, split: Split) -> Metrics:
        return agreement.against_labels(subject.predictor.predict(split.inputs), split.labels)

    def metrics(self, subject: Subject) -> Metrics:
        clusterer = subject.predictor
        found = super().metrics(subject) | clusterer.partition.facts
        if subject.dataset.train:  # Other data has no training examples for the pairs to name.
            train, held_out = subject.train, clusterer.partition.held_out
            on_pairs = agreement.against_pairs(clusterer.predict(train.inputs), held_out)
            found |= {VALIDATION + name: value for name, value in on_pairs.items()}
            if train.is_labelled:
                found |= {f"train/{n}": v for n, v in self.on_split(subject, train).items()}
        if out := subject.out:
            clusterer.partition.save(out.clusters_path)
            for name in ("train", "val", "test"):
                if split := getattr(subject, name):
                    lines = formatting.by_row(
                        clusterer.columns(split.inputs), split.ids, split.rows, split.carried
                    )
                    files.write_text(out.table_path(name), formatting.as_csv(lines))
        return found

    def plots(self, subject: Subject, results: Mapping[str, float]) -> Plots:
        (split, title), partition = subject.shown(results), subject.predictor.partition
        count = int(partition.facts["num_clusters"])
        labels, names = split.labels, subject.dataset.all_classes.names
        if not split.is_labelled:
            labels = subject.predictor.predict(split.inputs)
            names = tuple(f"cluster {number}" for number in range(count))
        if partition.by_angle:
            yield "sphere", plots.sphere(split.inputs, labels, class_names=names, title=title)
        yield "tsne", plots.tsne(split.inputs, labels, class_names=names, title=title)
        if len(partition.curve):
            knee = count if partition.facts["clear_knee"] else None
            yield "count_curve", plots.count_curve(partition.curve, knee, title=subject.name)

    def advice(self, subject: Subject, results: Mapping[str, float]) -> str | None:
        clusterer = subject.predictor  # A count that was given had its advice before training.
        return None if clusterer.count else clusterer.objective().advice(results["num_clusters"])
