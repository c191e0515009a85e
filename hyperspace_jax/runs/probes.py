"""Probes each kind of part that a user can give: alone, in float32, on small seeded inputs.

Weights are seeded too, so that a module that is built with any initial weights opens a run. What
is drawn here is part of the stored format: a change would refuse every run with such a part.
"""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any, Self, cast

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from hyperspace_jax import ood
from hyperspace_jax.data.augmenting import Augmentation
from hyperspace_jax.data.dataset import Dataset
from hyperspace_jax.distributed import hosts
from hyperspace_jax.errors import UserError
from hyperspace_jax.evaluation.functions import Function
from hyperspace_jax.models.spec import EncoderSpec
from hyperspace_jax.models.task import Task
from hyperspace_jax.objectives import Batch, registry, wrappers
from hyperspace_jax.objectives.function import FunctionObjective
from hyperspace_jax.objectives.pair_protocol import PairObjective, assigns_clusters
from hyperspace_jax.objectives.protocol import Extras
from hyperspace_jax.objectives.regularizers import Regularizers
from hyperspace_jax.optim.schedules import make_schedule
from hyperspace_jax.optim.spec import OptimizerSpec
from hyperspace_jax.registry import Choice
from hyperspace_jax.runs import readings
from hyperspace_jax.runs.readings import START, Probe, Readings, drawn, is_real
from hyperspace_jax.training.batch_losses import pair_terms, ungrouped

_FEW = 8
_STEPS = 0, 100, 100_000  # A loss may follow the step.
_MAX_CLASS_VALUES = 2**27  # A larger head is probed with its first classes.
_MAX_DETECTED = 512


@dataclasses.dataclass(frozen=True)
class Inputs:
    """The type and range of a run's examples, so that it can be probed without them."""

    dtype: str
    low: float = 0.0
    high: float = 1.0
    extras: dict[str, tuple[str, tuple[int, ...]]] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        inputs = dataset.train.inputs
        dtype = "int32" if dataset.integers else str(inputs.dtype)
        few = np.array([0, 255]) if dtype == "uint8" else np.asarray(inputs[:256])
        extras = {name: (str(a.dtype), a.shape[1:]) for name, a in dataset.extras.items()}
        return cls(dtype, float(few.min()), float(few.max()), extras)

    def examples(self, shape: tuple[int, ...], dtype: str | None = None) -> np.ndarray:
        fractions = drawn("inputs", shape, uniform=True).astype(np.float64)
        return (self.low + (self.high - self.low) * fractions).astype(dtype or self.dtype)


def of_model(
    spec: EncoderSpec, task: Task, inputs: Inputs, size: int, *, in_training: bool = True
) -> Probe:
    """Opening a run needs only what the model does in inference."""
    encoder = dataclasses.replace(spec, frozen=()).build(_small(task), jax.random.key(0))
    weights, shape = _Weights(encoder.backbone), encoder.preprocessing.shape

    def infer(params: Any, variables: Any, x: jax.Array) -> dict[str, Any]:
        return {"inference": weights.merged(params, variables)(x, None)}

    def train(params: Any, variables: Any, x: jax.Array) -> dict[str, Any]:
        return weights.differentiated(lambda model: model(x, jax.random.key(0)), params, variables)

    def read(count: int) -> Readings:
        x = drawn("inputs", (count, *shape))
        if spec.takes_integers or spec.standardize == "none":
            x = inputs.examples(x.shape, "int32" if spec.takes_integers else "float32")
        calls = {"": (*weights.seeded, x)}
        if not in_training:
            return readings.of_program(infer, calls)
        found = readings.of_program(infer, calls | {START: (*weights.initial, x)})
        return found | readings.of_program(train, calls) | weights.start()

    return Probe.of(spec.network.name, _first_that_runs(read, (_FEW, size)))


def of_loss(loss: Choice, task: Task, inputs: Inputs, size: int) -> Probe:
    task = _small(task)
    objective = registry.build(loss, task, nnx.Rngs(0))

    def on_labels(objective: Any, batch: Batch) -> Any:
        def encoder(x: jax.Array) -> jax.Array:  # Any function of its inputs serves.
            shape = len(x), task.embedding_dim
            summed = jax.lax.collapse(x, 1).astype(jnp.float32).mean(axis=1, keepdims=True)
            return jnp.resize(batch.embeddings, shape) + summed / (inputs.high - inputs.low or 1)

        checked = wrappers.Checked(objective, loss.name, task.num_classes)
        seen = checked.forward(encoder, dataclasses.replace(batch, embeddings=cast(Any, None)))
        found = {"loss": checked.loss(seen)[0]}
        if objective.predicts_classes and not isinstance(objective, FunctionObjective):
            found |= {"scores": objective.scores(seen.embeddings)}
            found |= {"logits": objective.logits(seen.embeddings)}
        return found

    def on_pairs(objective: Any, batch: Batch) -> Any:
        groups = jnp.stack([jnp.roll(batch.embeddings, -n, axis=0) for n in range(3)], axis=1)
        targets = drawn("targets", (size, int(np.prod(task.input_shape))))
        linked = jnp.arange(size) % 2 == 0
        terms = pair_terms(
            objective, loss.name, task, groups, linked, cast(Any, targets), batch.key
        )
        found = dict(zip(("loss", "example_loss"), terms, strict=True))
        if assigns_clusters(type(objective)):
            found["scores"] = objective.scores(ungrouped(groups))
        return found

    compute = on_pairs if isinstance(objective, PairObjective) else on_labels
    views = getattr(objective, "views", 1)
    return Probe.of(loss.name, _on_batches(objective, compute, task, inputs, size, views))


def of_regularizer(
    term: Choice, task: Task, inputs: Inputs, size: int, *, has_labels: bool
) -> Probe:
    def compute(terms: Any, batch: Batch) -> Any:
        batch = batch if has_labels else dataclasses.replace(batch, labels=cast(Any, None))
        return {"loss": terms.added_to(jnp.zeros(()), batch)[0]}

    terms = Regularizers([term], _small(task), nnx.Rngs(0))
    return Probe.of(term.name, _on_batches(terms, compute, _small(task), inputs, size, 1))


def of_augmentation(augmentation: Augmentation, task: Task, inputs: Inputs, size: int) -> Probe:
    def augment(x: jax.Array) -> dict[str, Any]:
        integers = inputs.dtype == "int32"
        return {"inputs": augmentation.apply_own(jax.random.key(0), x, integers=integers)}

    def read(batch: tuple[int, str]) -> Readings:
        x = inputs.examples((batch[0], *task.input_shape), batch[1])
        return readings.of_program(augment, {"": (x,)})

    # The built-in changes before it may have turned pixels into real numbers.
    batches = [(n, dtype) for n in (min(size, 64), size) for dtype in (inputs.dtype, "float32")]
    return Probe.of(augmentation.own.name, _first_that_runs(read, batches))


def of_optimizer(spec: OptimizerSpec, params: Any) -> Probe:
    """Updates small copies of the parameters, at the start and at later steps of its schedule."""
    constant = Choice("constant", lambda steps: lambda step: 1.0)
    optimizer, _ = dataclasses.replace(spec, schedule=constant).at(0.01)

    def seeded(name: str, tree: Any) -> Any:
        return jax.tree.map_with_path(
            lambda path, a: drawn(f"{name} {_name(path)}", tuple(min(n, 4) for n in a.shape)), tree
        )

    def update(params: Any, gradients: Any, step: jax.Array) -> dict[str, Any]:
        def at_step(array: Any) -> Any:
            is_count = not jnp.ndim(array) and jnp.issubdtype(jnp.result_type(array), jnp.integer)
            return jnp.full_like(array, step) if is_count else array

        def advance(state: Any, scale: jax.Array) -> Any:
            scaled = jax.tree.map(lambda gradient: scale * gradient, gradients)
            return optimizer.update(scaled, state, params, value=jnp.abs(scale))[::-1]

        # A gradient of 0 shows the weight decay alone, and a large one any clipping.
        scales = jnp.array([0, 0.01, -1, 100, 0.1], jnp.float32)
        _, updates = jax.lax.scan(advance, jax.tree.map(at_step, optimizer.init(params)), scales)
        return {f"update {at}": jax.tree.map(lambda u, at=at: u[at], updates) for at in range(5)}

    arrays = seeded("params", params), seeded("gradient", params)
    steps = {f"{n}/8: ": (*arrays, np.int32(n * spec.steps // 8)) for n in range(8)}
    return Probe.of(spec.optimizer.name, readings.of_program(update, steps))


def of_schedule(spec: OptimizerSpec) -> Probe:
    schedule = make_schedule(spec.schedule, peak=1.0, steps=spec.steps, warmup_fraction=0)
    steps = np.linspace(0, spec.steps - 1, 256).astype(np.int32)
    found = readings.of_program(
        lambda steps: {"rates": jax.lax.map(schedule, steps)}, {"": (steps,)}
    )
    return Probe.of(spec.schedule.name, found)


def of_evaluator(evaluator: Function, dataset: Dataset, dim: int) -> Probe:
    """Probes it on noisy clusters with a real split's labels, which also shows its faults early."""
    split = dataset.val or dataset.test
    assert split is not None
    count, classes, known = len(split), dataset.all_classes, max(len(dataset.classes), 1)
    is_right = drawn("right", (count,), uniform=True) < 0.7
    predicted = np.where(is_right, split.labels, np.roll(split.labels, 1)).clip(0, known - 1)

    def evaluate(embeddings: np.ndarray) -> dict[str, float]:
        def array(kind: str) -> Any:
            if kind == "embeddings":
                return embeddings.copy()
            if kind == "labels":
                return classes.decode(split.labels) if split.is_labelled else None
            if kind == "predictions":
                return predicted if dataset.spec.finds_clusters else classes.decode(predicted)
            odds = drawn("odds", (count, known), uniform=True)
            odds[np.arange(count), predicted] += 1
            return odds / odds.sum(axis=1, keepdims=True)

        found = evaluator.on_arrays(array)
        return {**found, f"names: {', '.join(sorted(found))}": 0.0}

    return Probe.of(evaluator.name, readings.of_call(evaluate, _clusters(split.labels, dim)))


def of_detector(spec: str, dataset: Dataset, dim: int) -> Probe:
    """Probes a detector. One that needs more examples has no readings, and is always run again."""
    count = min(len(dataset.train), _MAX_DETECTED)
    labels = np.arange(count) % min(max(len(dataset.classes), 2), _FEW)
    head = drawn("head", (labels.max() + 1, dim)), drawn("bias", (labels.max() + 1,))

    def score(features: np.ndarray, queries: np.ndarray) -> dict[str, Any]:
        return {"scores": ood.fit(spec, features, labels, head=head).score(queries)}

    try:
        queries = np.abs(drawn("queries", (_FEW, dim)))
        return Probe.of(spec, readings.of_call(score, np.abs(_clusters(labels, dim)), queries))
    except UserError:
        return Probe(spec)


class _Weights:
    """A module's arrays as it was built and seeded, both with random streams that start afresh."""

    def __init__(self, module: nnx.Module) -> None:
        self._structure, *states = nnx.split(module, nnx.RngState, nnx.Param, ...)
        streams, params, variables = map(nnx.to_pure_dict, states)
        self._streams = jax.tree.map(lambda array: (array.shape, array.dtype), streams)
        self.initial = jax.tree.map(hosts.fetched, (params, variables))
        self.seeded = jax.tree.map_with_path(_seeded, self.initial)

    def merged(self, params: Any, variables: Any) -> Any:
        def fresh(like: Any) -> jax.Array:
            is_key = jax.dtypes.issubdtype(like[1], jax.dtypes.prng_key)
            return jax.random.split(jax.random.key(0), like[0]) if is_key else jnp.zeros(*like)

        streams = jax.tree.map(fresh, self._streams, is_leaf=lambda node: isinstance(node, tuple))
        return nnx.merge(self._structure, streams, params, variables, copy=True)

    def differentiated(
        self, compute: Callable[..., Any], params: Any, variables: Any, *arrays: jax.Array
    ) -> dict[str, Any]:
        """`compute(module, *arrays)`, its gradients, and the variables that it leaves."""

        def forward(params: Any, *arrays: jax.Array) -> Any:
            found = compute(module := self.merged(params, variables), *arrays)
            found = found if isinstance(found, dict) else {"training": found}
            trained = (
                jnp.asarray(a) for name, a in found.items() if name not in ("scores", "logits")
            )
            total = sum(jnp.sum(a * (1 + drawn("weights", a.shape, uniform=True))) for a in trained)
            left = nnx.state(module, nnx.Not((nnx.Param, nnx.RngState, nnx.Intermediate)))
            return total, found | {"variables": nnx.to_pure_dict(left)}

        arguments = params, *arrays
        gradients, found = jax.grad(forward, range(len(arguments)), has_aux=True)(*arguments)
        return found | {f"gradient {at}": gradient for at, gradient in enumerate(gradients)}

    def start(self) -> Readings:
        return readings.of_call(lambda: {f"{START}weights": self.initial})


def _on_batches(
    module: nnx.Module,
    compute: Callable[..., Any],
    task: Task,
    inputs: Inputs,
    size: int,
    views: int,
) -> Readings:
    """`compute(module, batch)` at the run's own batch size, on which a loss may count."""
    weights, shape = _Weights(module), (size * views, task.embedding_dim)
    classes = np.argsort(drawn("labels", (max(task.num_classes, 1),)), kind="stable")
    labels = classes[np.arange(shape[0]) // (2 * views) % len(classes)].astype(np.int32)
    # At every angle to their own class's weights, and of many lengths.
    heads = (a for a in jax.tree.leaves(weights.seeded) if a.shape == (task.num_classes, shape[1]))
    own = next(heads, drawn("centres", (len(classes), shape[1])))[labels]
    toward = np.tan(3 * drawn("angles", (shape[0], 1), uniform=True) - 1.45)
    embeddings = drawn("embeddings", shape) / shape[1] ** 0.5 + toward * own / _lengths(own)
    embeddings *= np.exp(drawn("lengths", (shape[0], 1)) / 2) / _lengths(embeddings)
    extras = {
        name: (2 * drawn(name, (shape[0], *sizes), uniform=True))
        .astype(int if dtype == "bool" else dtype)
        .astype(dtype)
        for name, (dtype, sizes) in inputs.extras.items()
    }

    def run(params: Any, variables: Any, embeddings: Any, x: Any, step: Any) -> dict[str, Any]:
        def on_batch(module: Any, embeddings: jax.Array) -> Any:
            given = Extras(jax.tree.map(jnp.asarray, extras))
            rest: dict[str, Any] = {"inputs": x, "key": jax.random.key(0), "step": step}
            return compute(
                module,
                Batch(embeddings=embeddings, labels=jnp.asarray(labels), extras=given, **rest),
            )

        return weights.differentiated(on_batch, params, variables, embeddings)

    arrays = embeddings.astype(np.float32), inputs.examples((shape[0], *task.input_shape))
    calls = {f"step {step}: ": (*weights.seeded, *arrays, np.int32(step)) for step in _STEPS}
    calls[START] = *weights.initial, *arrays, np.int32(0)
    return readings.of_program(run, calls) | weights.start()


def _small(task: Task) -> Task:
    """The task in float32, unsharded, and with no more classes than one device can hold."""
    most = _MAX_CLASS_VALUES // task.embedding_dim
    names, counts = task.class_names[:most], task.counts[:most]
    return dataclasses.replace(
        task, class_names=names, counts=counts, compute_dtype="float32", class_shards=1
    )


def _seeded(path: Any, array: np.ndarray) -> np.ndarray:
    """Sized so that signals neither die nor explode. Variables are positive, as a variance is."""
    if not is_real(array):
        return np.full_like(array, array.dtype == bool)
    numbers, is_param = drawn(_name(path), array.shape), path[0].idx == 0
    if is_param and array.ndim > 1:
        numbers = numbers * (array.shape[-1] / max(array.size, 1)) ** 0.5
    else:
        numbers = 0.5 * numbers + 0.25 if is_param else 0.5 + np.abs(numbers) / 2
    return np.asarray(numbers).astype(array.dtype)


def _clusters(labels: np.ndarray, dim: int) -> np.ndarray:
    """`[examples, dim]`, around a centre for each label, with a standard deviation of 1."""
    _, codes = np.unique(labels, return_inverse=True)
    points = drawn("centres", (codes.max() + 1, dim))[codes] + drawn("noise", (len(labels), dim))
    return points / (points.std() or 1)


def _first_that_runs(read: Callable[[Any], Readings], choices: Iterable[Any]) -> Readings:
    """A part may count on the run's batch size, so that is the last choice."""
    *earlier, last = dict.fromkeys(choices)
    for choice in earlier:
        try:
            return read(choice)
        except (TypeError, ValueError, AssertionError) as error:
            if isinstance(error, UserError):
                raise
    return read(last)


def _lengths(rows: np.ndarray) -> np.ndarray:
    return np.linalg.norm(rows, axis=1, keepdims=True) + 1e-12


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")
