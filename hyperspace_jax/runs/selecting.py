"""The validation metric that a run selects by. Any of its evaluators may provide it."""

import dataclasses
import warnings
from collections.abc import Callable

from hyperspace_jax.distributed import hosts
from hyperspace_jax.errors import UserError, suggest
from hyperspace_jax.evaluation.evaluator import EvalContext, Metrics, evaluate
from hyperspace_jax.runs import evaluators
from hyperspace_jax.runs.manifest import Manifest
from hyperspace_jax.runs.plan import Plan
from hyperspace_jax.training.selection import VALIDATION, Criterion
from hyperspace_jax.training.stages import Stage
from hyperspace_jax.training.state import TrainState, is_finite
from hyperspace_jax.training.validation import Started


def with_selected_metric(
    stage: Stage,
    plan: Plan,
    manifest: Manifest,
    start: TrainState,
    context_at: Callable[[TrainState], EvalContext],
) -> Stage:
    """The stage, with a validation that gives that metric. It is tried on the untrained network."""
    settings, quick = plan.settings, stage.validate
    metric = Criterion.of(plan.selection_metric).metric
    if quick is None and (settings.patience or settings.selection_metric):
        raise UserError(
            f"{'early_stopping.patience' if settings.patience else 'selection.metric'} has no "
            "effect, since nothing is held out for validation. Raise data.validation_fraction."
        )
    if quick is None or settings.selection_metric is None or metric in (known := quick(start)()):
        return stage

    def evaluated(state: TrainState, chosen: slice) -> Metrics:
        context = context_at(state)
        context.dataset = dataclasses.replace(context.dataset, test=None, gallery=None)
        with warnings.catch_warnings(action="ignore"):  # The final evaluation gives them.
            return evaluate(context, evaluators.of_splits(manifest, plan.evaluators)[chosen])

    count = len(evaluators.of_splits(manifest, plan.evaluators))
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
