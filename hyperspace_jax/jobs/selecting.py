"""The validation metric that a run selects by. Any of its evaluators may provide it."""

import dataclasses
import warnings
from collections.abc import Callable

from hyperspace_jax.distributed import hosts
from hyperspace_jax.errors import UserError, suggest
from hyperspace_jax.evaluation.evaluator import EvalContext, Metrics, evaluate
from hyperspace_jax.jobs import evaluators
from hyperspace_jax.jobs.loading import supervision_of
from hyperspace_jax.options.manifest import Manifest
from hyperspace_jax.training.selection import VALIDATION, Criterion
from hyperspace_jax.training.stages import Stage
from hyperspace_jax.training.state import TrainState, is_finite
from hyperspace_jax.training.validation import Started


def criterion_of(manifest: Manifest) -> Criterion:
    return Criterion.of(
        manifest.config.selection.metric or supervision_of(manifest).selects_by(manifest)
    )


def with_selected_metric(
    stage: Stage,
    manifest: Manifest,
    start: TrainState,
    context_at: Callable[[TrainState], EvalContext],
) -> Stage:
    """The stage, with a validation that gives that metric. It is tried on the untrained network."""
    config, metric, quick = manifest.config, criterion_of(manifest).metric, stage.validate
    if config.early_stopping.patience is None:
        config.refuse_unless_default(["early_stopping.min_delta"], "its patience is unset.")
        if not config.checkpoint.keep_best:
            reason = "neither early_stopping.patience nor checkpoint.keep_best is set."
            config.refuse_unless_default(["selection.metric"], reason)
    if quick is None:
        reason = "nothing is held out for validation. Raise data.validation_fraction."
        config.refuse_unless_default(["early_stopping.patience", "selection.metric"], reason)
    if quick is None or config.selection.metric is None or metric in (known := quick(start)()):
        return stage

    def evaluated(state: TrainState, chosen: slice) -> Metrics:
        context = context_at(state)
        context.dataset = dataclasses.replace(context.dataset, test=None, gallery=None)
        with warnings.catch_warnings(action="ignore"):  # The final evaluation gives them.
            return evaluate(context, evaluators.of_splits(manifest)[chosen])

    count = len(evaluators.of_splits(manifest))
    for chosen in [*(slice(at, at + 1) for at in range(count)), slice(None)]:
        if metric in (found := evaluated(start, chosen)):
            break
    else:
        advice = suggest(
            metric, (name for name in {**known, **found} if name.startswith(VALIDATION))
        )
        raise UserError(
            f"selection.metric is {metric}, which this run does not report. {advice} Others need "
            "their evaluator, such as evaluation.retrieval=true."
        )

    def validate(state: TrainState) -> Started:
        started = quick(state)
        if not is_finite(state):  # The loop reports that.
            return started
        value = float(hosts.from_writer(evaluated(state, chosen)[metric]))
        return lambda: {**started(), metric: value}

    return dataclasses.replace(stage, validate=validate)
