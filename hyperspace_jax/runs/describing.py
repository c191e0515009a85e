"""Describes a plan as its run folder will record it. Of its parts, it builds only a user's."""

import dataclasses
import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from hyperspace_jax.data import opening, sources
from hyperspace_jax.data.dataset import content_of
from hyperspace_jax.evaluation import registry
from hyperspace_jax.evaluation.functions import Function
from hyperspace_jax.ood.registry import DETECTORS
from hyperspace_jax.registry import Choice, values
from hyperspace_jax.runs import probes
from hyperspace_jax.runs.folder import RunFolder
from hyperspace_jax.runs.manifest import Evaluation, Manifest, Probes, digest, plain_options
from hyperspace_jax.runs.plan import Plan
from hyperspace_jax.runs.readings import Probe
from hyperspace_jax.runs.request import Request
from hyperspace_jax.runs.settings import Description, Learning
from hyperspace_jax.runs.warm_start import WarmStart
from hyperspace_jax.training.state import arrays_of


def describe(plan: Plan, folder: RunFolder | None) -> tuple[Request, WarmStart | None]:
    """Returns the plan's request and any warm start. It refuses another run's folder."""
    warm_start = WarmStart.of(plan.settings.init_from, folder)
    request = _request(plan, warm_start.mark if warm_start else None)
    if warm_start:
        warm_start.check(request.manifest)
    if folder:
        folder.check_available(request)
    return request, warm_start


def _request(plan: Plan, origin: str | None) -> Request:
    dataset, settings, inputs = plan.dataset, plan.settings, probes.Inputs.of(plan.dataset)
    description = settings.description or _description(plan)
    whole, added = dataset.fingerprint(), [*map(sources.short_name, dataset.spec.ood_sets)]
    has_unseen = any(map(dataset.has_unseen_classes, (dataset.val, dataset.test)))
    offsets = dataset.spec.offsets
    decisive: dict[str, Any] = {
        "splits_fingerprint": dataset.fingerprint(without=added) if added else whole,
        "pairs_fingerprint": dataset.pairs and dataset.pairs.fingerprint(dataset.train.ids),
        "extras_fingerprint": digest({name: _hashed(a) for name, a in dataset.extras.items()}),
        "origin": origin,
        "probes": _probes_of_training(plan, inputs),
    }
    learning = {name: description.values[name] for name in description.defaults}
    manifest = Manifest(
        **decisive,
        settings=dict(description.values),
        is_config=description.is_config,
        identity=digest({"settings": learning, "tree": dataset.tree, **decisive}),
        supervision=plan.supervision,
        task=plan.task,
        classes=dataset.classes,
        model=plan.model,
        loss=plan.loss,
        regularizers=tuple(term.name for term in plan.regularizers),
        block_size=plan.block_size,
        selection_metric=plan.selection_metric,
        restores_best=settings.restore_best,
        data=dataclasses.replace(
            dataset.spec,
            resize_crop=opening.resize_crop_of(dataset.train.inputs),
            keeps_integers=dataset.integers,
            allows_unseen=dataset.spec.allows_unseen or has_unseen,
        ),
        inputs=inputs,
        feature_names=dataset.feature_names,
        feature_means=tuple(np.add(dataset.means, offsets or 0).tolist()) if dataset.means else (),
        has_unseen_classes=has_unseen,
        data_fingerprint=whole,
        evaluation=Evaluation(
            evaluators=tuple(plan.evaluators),
            metric=settings.metric,
            curvature=settings.curvature,
            detectors=settings.detectors,
            keep=settings.keep,
            near=settings.near,
            faces=settings.faces.fingerprint() if settings.faces else None,
            ood_sets={name: _hashed(dataset.ood_sets[name]) for name in added},
            probes=dict(_probes_of_evaluation(plan)),
            has_plots=settings.plots,
        ),
    )
    further = dataset.missing_sets, settings.joins_table, dataset.trained_on
    return Request(manifest, description.defaults, *further)


def _probes_of_training(plan: Plan, inputs: probes.Inputs) -> Probes:
    found, given = Probes(), (plan.task, inputs, plan.block_size)
    if plan.model.network.is_users:
        found["model"] = probes.of_model(plan.model, *given)
    if plan.loss.is_users:
        found["loss"] = probes.of_loss(plan.loss, *given)
    has_labels = bool(plan.task.num_classes) and not plan.supervision.finds_clusters
    for number, term in enumerate((t for t in plan.regularizers if t.is_users), start=1):
        found[f"regularizer {number}"] = probes.of_regularizer(term, *given, has_labels=has_labels)
    if plan.augmentation.own.is_users:
        found["augmentation"] = probes.of_augmentation(plan.augmentation, *given)
    optimizer = dataclasses.replace(plan.optimizer, steps=plan.steps or 1)
    if optimizer.optimizer.is_users:
        found["optimizer"] = probes.of_optimizer(optimizer, arrays_of(plan.learner_shapes())[0])
    if optimizer.schedule.is_users:
        found["schedule"] = probes.of_schedule(optimizer)
    return found


def _probes_of_evaluation(plan: Plan) -> Iterator[tuple[str, Probe]]:
    dataset, dim, specs = plan.dataset, plan.model.embedding_dim, plan.settings.detectors
    for name, choice in plan.evaluators.items():
        if isinstance(evaluator := registry.build(choice, name), Function):
            evaluator.validate(dataset, dim)
            if not plan.supervision.predicts_classes:
                offered = ["predictions"] * plan.supervision.finds_clusters
                evaluator.require(
                    *offered, reason=f'the loss "{plan.loss.name}" predicts no classes'
                )
            yield f"evaluator {name}", probes.of_evaluator(evaluator, dataset, dim)
    for spec in [*specs, *(DETECTORS.users if "all" in specs else ())]:
        if spec != "all" and DETECTORS.choose(spec).is_users:
            yield f"detector {spec}", probes.of_detector(spec, dataset, dim)


def _description(plan: Plan) -> Description:
    """Describes a run from `fit`. A user's parts go by their probes, so they may be renamed."""

    def named(part: Choice) -> str:
        return "your own" if part.is_users else part.name

    def spec(part: Choice) -> str:
        options = (f"{name}={values.as_flag(v)}" for name, v in plain_options(part).items())
        return f"{named(part)}({','.join(options)})"

    augmentation = vars(plan.augmentation) | {"own": spec(plan.augmentation.own)}
    found = values.flatten(
        {
            **dataclasses.asdict(plan.settings.learning),
            "standardize": plan.model.standardize,
            "validation_fraction": plan.dataset.spec.validation_fraction,
            "test_fraction": plan.dataset.spec.test_fraction,
            "loss": {"name": named(plan.loss), **plain_options(plan.loss)},
            "regularizers": [*map(spec, plan.regularizers)],
            "augment": augmentation,
        }
    )
    usual = {"augment": vars(type(plan.augmentation)()) | {"own": augmentation["own"]}}
    defaults = found | values.flatten(dataclasses.asdict(Learning()) | usual)
    return Description(found, defaults, is_config=False)


def _hashed(array: Any) -> str:
    return hashlib.sha256(repr(array.shape).encode() + bytes(content_of(array))).hexdigest()
