"""Chooses, fits and opens several detectors. One is in memory at a time.

The validation examples set the thresholds, unless they have chosen the step.
"""

import dataclasses
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hyperspace_jax import ood
from hyperspace_jax.data.dataset import Dataset
from hyperspace_jax.errors import UserError
from hyperspace_jax.evaluation.evaluator import EvalContext, Predictor
from hyperspace_jax.evaluation.input_detector import joined
from hyperspace_jax.metrics.probes import fit_linear_head
from hyperspace_jax.models.inference import Network
from hyperspace_jax.ood import registry, sharing
from hyperspace_jax.ood.detector import (
    Origin,
    has_cones,
    least_calibration_examples,
    needs_network,
    with_origin,
)
from hyperspace_jax.ood.fitting import OwnHead
from hyperspace_jax.ood.odin import NEEDS_A_RUN, Odin


@dataclasses.dataclass(frozen=True)
class Plan:
    """Detectors that are known to suit the data, by the name of their file and metrics."""

    specs: dict[str, str]
    needs_head: bool
    keep: float


def plan(
    specs: Sequence[str],
    dataset: Dataset,
    dim: int,
    *,
    keep: float,
    has_head: bool = False,
    has_logits: bool = False,
) -> Plan:
    """Checks the detectors. "all" stands for each that can work; any other must.

    `has_logits` says that a run's network leads from the data's inputs to classes.
    """
    chosen, left_out, needs_head = {}, [], False
    wanted = dict.fromkeys(ood.names() if "all" in specs else (), False)
    for spec, is_required in (wanted | {spec: True for spec in specs if spec != "all"}).items():
        try:
            choice = registry.choose(spec)
            needs = choice.check(len(dataset.train), dim)
            if choice.scorer is Odin and not has_logits:
                raise UserError(NEEDS_A_RUN)
            if choice.scorer is Odin and dataset.integers:
                raise UserError(
                    f"{spec} moves the inputs a little, but these are texts or integers. Use msp."
                )
            if "labels" in needs and not dataset.train.is_labelled:
                raise UserError(f"{spec} needs labels. Add y_train, or a label column.")
            if "labels" in needs:
                choice.check_classes(dataset.train.labels, dim)
            if "head" in needs and not has_head and len(dataset.classes) < 2:
                raise UserError(
                    f"{spec} needs a head. Add head_weights and head_bias, or labels of two or "
                    "more classes to fit one to."
                )
        except UserError as error:
            if is_required:
                raise
            left_out.append((spec, error))
            continue
        chosen[name_of(spec)] = spec
        needs_head |= "head" in needs
    if left_out:
        names = ", ".join(spec for spec, _ in left_out)
        warnings.warn(f"Left out: {names}. {left_out[0][1]}", stacklevel=2)
    if chosen and (count := len(dataset.for_thresholds or ())) < least_calibration_examples(keep):
        kind = "examples that chose no step" if dataset.spec.stops_early else "validation examples"
        warnings.warn(
            f"A threshold needs {least_calibration_examples(keep)} {kind}, and there are {count}. "
            "Only scores will work.",
            stacklevel=2,
        )
    return Plan(chosen, needs_head, keep)


def name_of(spec: str) -> str:
    """The name of a detector's file and metrics."""
    return re.sub(r"[^\w.,=()-]", "-", "".join(spec.split()))


def fit_each(chosen: Plan, context: EvalContext, head: Any) -> Iterator[tuple[str, ood.Detector]]:
    """Fits each detector. With no head, it fits a logistic regression for those that need one."""
    dataset, network = context.embedded, context.fingerprint
    train, classes = dataset.train, dataset.classes
    is_text = any(isinstance(label, str) for label in classes.labels)
    decode = np.asarray if is_text else classes.decode  # Their spellings are settled already.
    if head is None and chosen.needs_head:
        head = fit_linear_head(train.inputs, train.labels)
    elif head is not None and len(head[0]) == len(dataset.classes):
        present = np.unique(train.labels)
        if 1 < len(present) < len(dataset.classes):  # A head's rows follow the labels that occur.
            head = [None if part is None else np.asarray(part)[present] for part in head]
    head = head and OwnHead(*head)
    for name, spec in chosen.specs.items():
        choice, split, labels = registry.choose(spec), context.calibration, None
        if choice.scorer is Odin:
            yield name, _odin(choice, context, chosen.keep)
            continue
        if choice.options.get("protocol") == "paper":
            warnings.warn(
                f"{name} learns from the examples it is evaluated on, as the paper did.",
                stacklevel=2,
            )
            split = dataset.test or dataset.val
            labels = decode(split.labels) if split and split.is_labelled else None
        detector = ood.fit(
            spec,
            train.inputs,
            decode(train.labels) if train.is_labelled else None,
            head=head,
            calibration=split.inputs if split else None,
            calibration_labels=labels,
            keep=chosen.keep,
        )
        if is_text:
            detector = detector.replace(_labels=tuple(classes.labels[i] for i in detector._labels))
        means = np.array(dataset.means, np.float32) if dataset.means else None
        origin = Origin(train.rows, network, dataset.feature_names, means=means)
        origin = origin.replace(text_encoder=context.text_encoder)
        yield (
            name,
            with_origin(detector, origin.with_ids(train.ids if has_cones(detector) else None)),
        )


def _odin(choice: registry.DetectorChoice, context: EvalContext, keep: float) -> ood.Detector:
    """Joins ODIN to the network, and fits its threshold, which is all that it learns."""
    scorer, options = Odin.fit(None, **choice.options), tuple(choice.options.items())
    bare = ood.Detector(scorer, None, choice.name, options, context.train.inputs.shape[1], (), keep)
    bare, val = (
        with_origin(bare, Origin(network=context.fingerprint)),
        context.dataset.for_thresholds,
    )
    detector = joined(bare, context.network, context.trained)
    if val is None or len(val) < least_calibration_examples(keep):
        return detector
    return detector.calibrate(context.as_given(val.inputs))


def share_embeddings(chosen: Plan, dataset: Dataset, folder: Path) -> str | None:
    """Writes the training embeddings and returns their digest, if that spares a copy of them."""
    users = sum(registry.can_share(registry.choose(spec).scorer) for spec in chosen.specs.values())
    if not users:
        return None
    features = np.asarray(dataset.train.inputs, np.float32)
    digest = sharing.digest_of(features)
    if users == 1 and not sharing.path_in(folder, digest).exists():
        return None
    sharing.write(folder, features, digest)
    return digest


def load_each(
    folder: Path, model: Callable[[], tuple[Network | None, Predictor | None]]
) -> Iterator[tuple[str, ood.Detector]]:
    """`model` is called only for a detector that needs it, since opening it may need user code."""
    found = folder.iterdir() if folder.exists() else ()
    for path in sorted(p for p in found if p.suffix == ".npz" and not p.name.startswith(".")):
        detector = ood.load(path)
        yield path.stem, joined(detector, *model()) if needs_network(detector) else detector
