"""`fit`: from a model, a loss, data and an optimiser to a trained run."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from hyperspace_jax.data import loading, pair_loading
from hyperspace_jax.io import files
from hyperspace_jax.runs.arguments import make_plan
from hyperspace_jax.runs.describing import describe
from hyperspace_jax.runs.final_evaluation import (
    baseline,
    checked_evaluators,
    context_of,
    final_evaluation,
)
from hyperspace_jax.runs.folder import RunFolder
from hyperspace_jax.runs.own_code import OwnCode
from hyperspace_jax.runs.preparing import prepare
from hyperspace_jax.runs.resuming import run_loop
from hyperspace_jax.runs.run import Run, RunInMemory
from hyperspace_jax.runs.stored_run import StoredRun
from hyperspace_jax.training.callbacks import checked_functions


def fit(
    model: Any,
    loss: str | Callable[..., Any],
    data: loading.Data,
    *,
    optimizer: Any,
    epochs: int | None = None,
    batch_size: int = 128,
    seed: int = 0,
    tree: loading.Tree | None = None,
    pairs: pair_loading.Given = None,
    regularizers: Sequence[Any] = (),
    augment: Any = None,
    evaluators: Sequence[Any] | Mapping[str, Any] = (),
    callbacks: Sequence[Callable[[dict[str, float]], object]] = (),
    workdir: files.PathLike | None = None,
    **settings: Any,
) -> Run:
    """Trains a copy of your module on all devices, and evaluates it.

    It standardises the inputs, and holds out a tenth of them unless the data has `x_val`.

    Args:
        model: An NNX or a Linen module from a batch of inputs to `[batch, dim]` embeddings. It is
            not changed; the trained one is inside the run's `encoder`.
        loss: A name with any options, such as `"arcface(scale=16)"`, or what `register_loss` takes.
            A `functools.partial` sets the options of your own.
        data: An `(x, y)` pair, or anything else that `train` takes.
        optimizer: An Optax transformation, which also trains what the loss learns.
        epochs: By default 10, or as many more as 800 steps take. 0 evaluates the model as it is.
        batch_size: Over all devices of all hosts.
        seed: For the loss's weights, the order of the batches and the augmentation.
        tree: A label tree, for evaluation and for regularisers such as `"hyp_cpcc"`.
        pairs: For a loss on pairs: a table, or `[pairs, 3]` values of first, second and linked.
        regularizers: Names with any options, or what `register_regularizer` takes.
        augment: A function of `(key, inputs)`; or the options of a config's `augment` in a dict,
            such as `{"flip": True, "mixup": 0.2}`, with any function under `"own"`.
        evaluators: Names such as `"retrieval"`, or what `register_evaluator` takes. A dict names
            them.
        callbacks: Each gets the records of the log. One that returns True ends training.
        workdir: A run folder, in which it saves and resumes. By default nothing is written.
        **settings: Such as `standardize="none"`, `validation_fraction=0` or `label_smoothing=0.1`.
            The manual's page on `fit` lists them.

    Returns:
        The finished `Run`.

    Raises:
        UserError: For bad input, before anything is trained or written.
        DivergenceError: If the loss stops being finite.

    Examples:
        >>> import optax
        >>> from flax import nnx
        >>> model = nnx.Linear(64, 16, rngs=nnx.Rngs(0))
        >>> run = fit(model, "arcface(scale=16)", "digits", optimizer=optax.adam(0.01), epochs=2)
        >>> run.embed(np.zeros((5, 64))).shape
        (5, 16)
    """
    folder = None if workdir is None else RunFolder(workdir)
    functions = checked_functions(callbacks)
    settings.update(epochs=epochs, batch_size=batch_size, seed=seed, tree=tree, pairs=pairs)
    settings.update(regularizers=regularizers, augment=augment, evaluators=evaluators)

    # The data, the model, the objective and the optimiser, checked against each other.
    plan = make_plan(model, loss, data, folder, optimizer=optimizer, **settings)
    request, warm_start = describe(plan, folder)
    code = dict[str, Any](model=plan.model.network, loss=plan.loss, evaluators=plan.evaluators)
    if folder and folder.is_up_to_date(request):
        return StoredRun(folder.path, **code)

    # The step, which is traced before anything is written.
    chosen = checked_evaluators(plan, request.manifest)
    setup, stages = prepare(plan, request.manifest, warm_start)
    chosen += baseline(plan, chosen, warm_start, setup.inference.mesh)

    # The loop, and the evaluation.
    request.check_hosts_agree()
    claim = folder.claimed(request) if folder else contextlib.nullcontext(request.manifest)
    with claim as manifest:
        state, history = run_loop(plan, setup, stages, folder, functions)
        context = context_of(plan, manifest, setup, state, folder)
        results, detectors = final_evaluation(context, chosen, history, manifest, folder)
    if folder:
        return StoredRun(folder.path, **code)
    own, objective = OwnCode(manifest, "this run", **code), setup.learner_at(state).objective
    return RunInMemory(
        manifest, own, context, objective, results, history, int(state.step), detectors
    )
