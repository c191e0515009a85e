"""Whether two runs really differ on the same test examples."""

import hashlib

import numpy as np

from hyperspace_jax import metrics
from hyperspace_jax.data.dataset import content_of
from hyperspace_jax.data.images import Images
from hyperspace_jax.errors import UserError
from hyperspace_jax.jobs import inputs
from hyperspace_jax.runs.run import Run, outcome_of


def compare_runs(first: Run, second: Run, data: inputs.Data | None) -> str:
    """Returns the report of McNemar's test. Without `data`, it is on the runs' test examples."""
    (rows, labels, ours), (other_rows, other_labels, theirs) = (
        _judged(r, data) for r in (first, second)
    )
    # The same table may be read in two column orders.
    if data is None and (rows, labels) != (other_rows, other_labels):
        raise UserError(
            f"{first.workdir} and {second.workdir} have different test examples. Pass --data with "
            "examples that neither was trained on."
        )
    test = metrics.mcnemar(ours, theirs)
    return (
        f"On {len(ours)} test examples, {first.workdir.name} scores {ours.mean():.2%} and "
        f"{second.workdir.name} {theirs.mean():.2%}.\n"
        f"Only the first is right on {test.only_first}, and only the second on {test.only_second}."
        f"\nMcNemar's χ² is {test.chi_squared:.3f}, and "
        f"the exact p is {test.p_value:.3g}. This compares two networks, not two methods: another "
        "seed can differ as much."
    )


def _judged(run: Run, data: inputs.Data | None) -> tuple[bytes, list[str], np.ndarray]:
    """A hash of the test inputs, their classes' names, and whether the run gets each right."""
    outcome = outcome_of(run, data)
    if outcome.manifest.learns_from_pairs:
        raise UserError(f"{run.workdir} finds clusters. McNemar's test needs two classifiers.")
    if outcome.test is None or outcome.dataset.test is None:
        raise UserError(f"{run.workdir} has no test examples. Pass --data with some.")
    predicted = outcome.inference.predict(outcome.objective, outcome.test.inputs)["accuracy"]
    names = [run.class_names[label] for label in outcome.test.labels]
    rows: np.ndarray | Images = outcome.dataset.test.inputs
    if isinstance(rows, Images):  # Two runs may frame the same files in two ways.
        rows = Images(rows.store, rows.positions)
    return hashlib.sha256(content_of(rows)).digest(), names, predicted == outcome.test.labels
