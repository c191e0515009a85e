"""Whether two runs really differ on the same test examples."""

import hashlib
from typing import Any

from hyperspace_jax import metrics
from hyperspace_jax.data import loading
from hyperspace_jax.data.dataset import content_of
from hyperspace_jax.data.images import Images
from hyperspace_jax.data.trained_on import keys_of
from hyperspace_jax.errors import UserError
from hyperspace_jax.runs.run import Run


def compare_runs(first: Run, second: Run, data: loading.Data | None) -> str:
    """Returns the report of McNemar's test. Without `data`, it is on the runs' test examples."""
    *test, ours, is_known = _outcomes(first, data)
    *other_test, theirs, is_known_too = _outcomes(second, data)
    if data is None and test != other_test:  # A given table may be read in two column orders.
        raise UserError(
            f"{first.workdir} and {second.workdir} have different test examples. Pass --data with "
            "examples that neither was trained on."
        )
    if (is_trained_on := is_known | is_known_too).all():
        raise UserError("The runs have trained on all of these examples. Pass --data with others.")
    ours, theirs = ours[~is_trained_on], theirs[~is_trained_on]
    note = f" (without {is_trained_on.sum()} that a run trained on)" * bool(is_trained_on.any())
    found = metrics.mcnemar(ours, theirs)
    return (
        f"On {len(ours)} test examples{note}, {first.workdir.name} scores {ours.mean():.2%} and "
        f"{second.workdir.name} {theirs.mean():.2%}.\n"
        f"Only the first is right on {found.only_first}, and only the second on "
        f"{found.only_second}.\nMcNemar's χ² is {found.chi_squared:.3f}, and the exact p is "
        f"{found.p_value:.3g}. This compares two networks, not two methods: another seed can "
        "differ as much."
    )


def _outcomes(run: Run, data: loading.Data | None) -> tuple[bytes, list[str], Any, Any]:
    """A hash of the test inputs, their classes, and which of them it gets right and trained on."""
    if not (supervision := run._manifest.supervision).predicts_classes:
        fault = "finds clusters" if supervision.finds_clusters else "predicts no classes"
        raise UserError(f"{run.workdir} {fault}. McNemar's test needs two classifiers.")
    dataset = run._dataset(None) if data is None else run._test_split(data)
    if (test := dataset.test) is None or dataset.has_unseen_classes(test):
        raise UserError(
            f"{run.workdir} has no test examples of its classes. Pass --data with some."
        )
    given: Any = run._network.reader.as_given(test.inputs)
    is_right = run._predictor.classes_of(run.embed(given)) == test.labels
    if isinstance(given, Images):  # Two runs may frame the same files in two ways.
        given = Images(given.store, given.positions)
    is_trained_on = run._trained_on.among(keys_of(test.inputs))
    names = [run.class_names[label] for label in test.labels]
    return hashlib.sha256(content_of(given)).digest(), names, is_right, is_trained_on
