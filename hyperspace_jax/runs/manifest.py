"""The record in `run.json`: what a run was asked for, and all that opening it needs."""

import dataclasses
import hashlib
import importlib.metadata
import json
import platform
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import hyperspace_jax
from hyperspace_jax.data.images import ResizeCrop
from hyperspace_jax.data.reader import Reader
from hyperspace_jax.data.spec import DataSpec
from hyperspace_jax.data.texts import Tokenizer
from hyperspace_jax.io import files
from hyperspace_jax.labels import Classes
from hyperspace_jax.models.spec import EncoderSpec
from hyperspace_jax.models.task import Task
from hyperspace_jax.objectives.supervision import Supervision
from hyperspace_jax.registry import Choice, values
from hyperspace_jax.runs.probes import Inputs
from hyperspace_jax.runs.readings import Probe
from hyperspace_jax.tables.column_spec import ColumnSpec
from hyperspace_jax.trees import LabelTree
from hyperspace_jax.trees.ball import Ball

FORMAT_VERSION = 2
_PACKAGES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")
Probes = dict[str, Probe]  # Of the user's parts, by kind, such as "model" or "regularizer 1".


@dataclasses.dataclass(frozen=True, kw_only=True)
class Evaluation:
    """How a run's results were computed, or are to be."""

    evaluators: tuple[str, ...]  # Those that were asked for, by spec.
    metric: str
    curvature: float | None
    detectors: tuple[str, ...]
    keep: float
    near: tuple[str, ...]
    faces: str | None  # A fingerprint of the benchmarks.
    version: int = dataclasses.field(default=2, compare=False)  # Version 1 has fewer metrics.
    ood_sets: dict[str, str] = dataclasses.field(compare=False)  # Fingerprints of the added ones.
    probes: Probes = dataclasses.field(compare=False)
    has_plots: bool = dataclasses.field(compare=False)
    files: tuple[str, ...] = dataclasses.field(default=(), compare=False)  # Its outputs, as globs.

    def fingerprint(self) -> str:
        """Tells its metrics from those of another evaluation of the run."""
        return digest(dataclasses.asdict(dataclasses.replace(self, has_plots=False, files=())))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Manifest:
    """A `Choice` that is read from a file has a name and options, but no part."""

    settings: dict[str, Any]  # By dotted name.
    is_config: bool  # Whether those are a config's, or else the arguments of `fit`.
    identity: str  # Tells this run from others. Its detectors and later runs store it.
    supervision: Supervision
    task: Task
    classes: Classes
    model: EncoderSpec
    loss: Choice
    regularizers: tuple[str, ...]
    probes: Probes
    block_size: int  # The examples that the network takes at once.
    selection_metric: str
    restores_best: bool
    data: DataSpec
    inputs: Inputs
    feature_names: tuple[str, ...]
    feature_means: tuple[float, ...]  # Of a table's training rows, to fill empty cells.
    has_unseen_classes: bool  # Whether any split has classes that training never sees.
    data_fingerprint: str
    splits_fingerprint: str | None  # That of the data without the added OOD sets, if it is known.
    pairs_fingerprint: str | None
    extras_fingerprint: str | None
    origin: str | None  # Tells the weights of `init_from` from any others.
    evaluation: Evaluation

    @property
    def reader(self) -> Reader:
        data, names, means = self.data, self.feature_names, self.feature_means
        columns = dataclasses.replace(data.columns, features=names, means=means)
        shape, offsets = self.task.input_shape, data.offsets or ()
        return Reader(
            shape, data.resize_crop, columns, data.keeps_integers, offsets, data.tokenizer
        )

    def to_json(self) -> dict[str, Any]:
        content = {name: _plain(value) for name, value in vars(self).items()}
        key = "config" if content.pop("is_config") else "settings"
        settings, task = content.pop("settings"), content["task"]
        versions = {name: importlib.metadata.version(name) for name in _PACKAGES}
        return files.stamp("run", FORMAT_VERSION) | {
            key: values.nest(settings) if self.is_config else settings,
            "labels": content.pop("classes")["labels"],
            "class_names": task.pop("class_names"),
            "tree": task.pop("tree"),
            **content,
            "versions": {
                "hyperspace_jax": hyperspace_jax.__version__,
                "python": platform.python_version(),
                **versions,
            },
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any], tokenizer_path: Path) -> Self:
        content = _with_tuples(stored)
        names, tree, is_config = content["class_names"], content["tree"], "config" in content
        task, model, data = content["task"], content["model"], content["data"]
        evaluation = content["evaluation"]
        task |= {
            "class_names": names,
            "tree": tree and LabelTree(**tree),
            "ball": Ball(**task["ball"]),
        }
        data["columns"] = ColumnSpec(**data["columns"])
        data["resize_crop"] = data["resize_crop"] and ResizeCrop(**data["resize_crop"])
        if tokenizer := data.get("tokenizer"):
            data["tokenizer"] = Tokenizer(**tokenizer, path=tokenizer_path)
        content |= {
            "settings": values.flatten(content["config" if is_config else "settings"]),
            "is_config": is_config,
            "restores_best": content.get("restores_best", False),
            "supervision": Supervision(content["supervision"]),
            "task": Task(**task),
            "classes": Classes(content["labels"], names),
            "model": EncoderSpec(**model | {"network": _choice(model["network"])}),
            "loss": _choice(content["loss"]),
            "probes": _probes(content["probes"]),
            "data": DataSpec(**data),
            "inputs": Inputs(**content["inputs"]),
            "evaluation": Evaluation(**evaluation | {"probes": _probes(evaluation["probes"])}),
        }
        return cls(**{field.name: content[field.name] for field in dataclasses.fields(cls)})


def digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(_plain(content), sort_keys=True).encode()).hexdigest()


def plain_options(choice: Choice) -> dict[str, Any]:
    """The options that a file can hold. A probe sees any others."""
    return {name: value for name, value in choice.options if values.is_plain(value)}


def _plain(value: Any) -> Any:
    if isinstance(value, Choice):
        return {"name": value.name, "options": plain_options(value), "is_users": value.is_users}
    if dataclasses.is_dataclass(value):
        fields = (f for f in dataclasses.fields(value) if f.metadata.get("is_stored", True))
        value = {field.name: getattr(value, field.name) for field in fields}
    return {n: _plain(part) for n, part in value.items()} if isinstance(value, dict) else value


def _with_tuples(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _with_tuples(part) for name, part in value.items()}
    return values.frozen(value)


def _choice(stored: Mapping[str, Any]) -> Choice:
    return Choice(stored["name"], None, tuple(stored["options"].items()), stored["is_users"])


def _probes(stored: Mapping[str, Any]) -> Probes:
    return {kind: Probe(**probe) for kind, probe in stored.items()}
