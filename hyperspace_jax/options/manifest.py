"""What makes a run the run that it is."""

import dataclasses
import hashlib
import importlib.metadata
import json
import platform
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self

from jax.sharding import Mesh

import hyperspace_jax
from hyperspace_jax import aliases
from hyperspace_jax.data.images import ResizeCrop
from hyperspace_jax.data.reader import Reader
from hyperspace_jax.io import files
from hyperspace_jax.labels import Classes
from hyperspace_jax.models.inference import Inference
from hyperspace_jax.models.task import Task
from hyperspace_jax.options import checking
from hyperspace_jax.options.table import DEFAULTS, Config
from hyperspace_jax.tables.column_spec import ColumnSpec
from hyperspace_jax.trees import LabelTree
from hyperspace_jax.trees.ball import Ball

FORMAT_VERSION = 1
_PACKAGES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")
# Options that may change when a run is resumed. Files are known by their content.
_INCIDENTAL = (
    "num_devices",
    "head.shards",
    "model.rematerialize",
    "logging.",
    "checkpoint.",
    "data.name",
    "data.tfds_dir",
    "data.on_device",
    "data.label_column",
    "data.id_column",
    "data.ignore_columns",
    "data.empty_cells",
    "tree.name",
    "pairs.name",
    "data.group_by",
    "init_from",
)
# Options that only concern what is done after training. A finished run is evaluated again for them.
EVALUATING = ("evaluation.", "ood.", "faces.", "logging.plots")
_SWITCHES = ("evaluation.probes", "evaluation.kmeans", "evaluation.retrieval", "logging.plots")
_LISTS = ("evaluation.extra", "ood.detectors")
_OPTIONAL = (
    "groups",
    "supervision",
    "pairs_fingerprint",
    "num_clusters",
    "on_sphere",
    "parts",
    "evaluators",
    "origin",
    "integers",
    "input_dtype",
    "splits_fingerprint",
    "identity",
    "has_unseen_classes",
    "validates_unseen",
    "feature_means",
    "reads_as_released",
)


@dataclasses.dataclass(frozen=True)
class Manifest:
    """The content of `run.json`."""

    config: Config
    classes: Classes
    input_shape: tuple[int, ...]
    feature_names: tuple[str, ...]
    data_fingerprint: str
    loss_fingerprint: str | None  # Set for a user's own loss.
    tree: LabelTree | None
    groups: dict[str, str] | None = None  # What `data.group_by` said, so its file may move.
    supervision: str = "labels"
    pairs_fingerprint: str | None = None
    num_clusters: int | None = None  # If it is known before training.
    on_sphere: bool = False  # The loss's choice, kept so that embedding needs no loss.
    resize_crop: ResizeCrop | None = (
        None  # How image files are read, if the inputs are 8-bit images.
    )
    # The fingerprints of users' other parts, by "KIND/NAME", and of their evaluators, by name.
    parts: dict[str, str] = dataclasses.field(default_factory=dict)
    evaluators: dict[str, str] = dataclasses.field(default_factory=dict)
    origin: str | None = None  # Tells the weights of `init_from` from any others.
    integers: bool = False  # Whether the network takes integers as they are.
    input_dtype: str = "float32"
    splits_fingerprint: str | None = None  # That of the data without `ood.sets`, if it is known.
    identity: str | None = None  # What `fingerprint` was before the evaluation changed.
    has_unseen_classes: bool = False  # Whether any split has classes that training never sees,
    validates_unseen: bool = False  # and whether the validation split has.
    feature_means: tuple[float, ...] = ()  # Of a table's training rows, to fill empty cells.
    # Whether files are read as in the first release, so that a run of that keeps its data.
    reads_as_released: bool = False

    @property
    def task(self) -> Task:
        model, tree = self.config.model, self.config.tree
        hidden = dict(model.options).get("hidden")
        return Task(
            class_names=self.classes.names,
            embedding_dim=model.embedding_dim,
            input_shape=self.input_shape,
            tree=self.tree,
            num_clusters=self.num_clusters,
            compute_dtype=self.config.compute_dtype,
            hidden=hidden if isinstance(hidden, tuple) else (),
            class_shards=self.config.head.shards,
            ball=Ball(tree.curvature, tree.typical_norm, tree.max_norm),
        )

    @property
    def reader(self) -> Reader:
        column_spec = column_spec_in(self.config, as_released=self.reads_as_released)
        column_spec = dataclasses.replace(
            column_spec, features=self.feature_names, means=self.feature_means
        )
        return Reader(self.input_shape, self.resize_crop, column_spec, self.integers)

    def inference(self, mesh: Mesh) -> Inference:
        return Inference(
            mesh, self.config.batch_size // self.config.microbatches, len(self.classes)
        )

    def fingerprint(self) -> str:
        """Tells this run from others. Options at their defaults are left out, as new ones are."""
        if self.identity:
            return self.identity
        changed = {
            name: _placeless(name, value)
            for name, value in self.config.flat().items()
            if not name.startswith((*_INCIDENTAL, "ood.sets"))
            and (name not in DEFAULTS or value != DEFAULTS[name])
        }
        content = [aliases.stored(changed), self.data_fingerprint, self.loss_fingerprint]
        content += filter(None, (self.pairs_fingerprint, self.parts, self.origin))
        return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()

    def to_json(self) -> dict[str, Any]:
        versions = {name: importlib.metadata.version(name) for name in _PACKAGES}
        return files.stamp("run", FORMAT_VERSION) | {
            "config": checking.nest(aliases.stored(self.config.flat())),
            "labels": self.classes.labels,
            "class_names": self.classes.names,
            "input_shape": self.input_shape,
            "feature_names": self.feature_names,
            "data_fingerprint": self.data_fingerprint,
            "loss_fingerprint": self.loss_fingerprint,
            "tree": self.tree and dataclasses.asdict(self.tree),
            "framing": self.resize_crop and dataclasses.asdict(self.resize_crop),
            **{name: getattr(self, name) for name in _OPTIONAL},
            "versions": {
                "hyperspace_jax": hyperspace_jax.__version__,
                "python": platform.python_version(),
                **versions,
            },
        }

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> Self:
        tree = {name: tuple(part) for name, part in (content["tree"] or {}).items()}
        config = Config.of(aliases.current(checking.flatten(content["config"])))
        implied: dict[str, Any] = {  # In the first release's folders.
            "input_dtype": "uint8" if content.get("framing") else "float32",
            "splits_fingerprint": None if config.ood.sets else content["data_fingerprint"],
            "reads_as_released": True,
        }
        optional = implied | {name: content[name] for name in _OPTIONAL if name in content}
        optional["feature_means"] = tuple(content.get("feature_means", ()))
        return cls(
            config=config,
            classes=Classes(tuple(content["labels"]), tuple(content["class_names"])),
            input_shape=tuple(content["input_shape"]),
            feature_names=tuple(content["feature_names"]),
            data_fingerprint=content["data_fingerprint"],
            loss_fingerprint=content["loss_fingerprint"],
            tree=LabelTree(**tree) if tree else None,
            resize_crop=ResizeCrop(**content["framing"]) if content.get("framing") else None,
            **optional,
        )

    def differences(self, stored: "Manifest") -> list[str]:
        """How this run trains otherwise than a stored one. New options count at their defaults."""
        now, then = self.config.flat(), stored.config.flat()
        found = [
            f"{name} was {before!r} and is now {now[name]!r}"
            for name, option in checking.options_for(now).items()
            if (before := then.get(name, option.default)) != now[name]
            and not name.startswith(_INCIDENTAL + EVALUATING)
        ]
        return found or list(self._other_differences(stored))[:1]

    def _other_differences(self, stored: "Manifest") -> Iterator[str]:
        same_splits = self.splits_fingerprint == stored.splits_fingerprint
        if not same_splits and self.data_fingerprint != stored.data_fingerprint:
            yield "the data differs"
        names = {self.feature_names, stored.feature_names} - {()}
        if len(names) > 1 and not self.reads_as_released:
            yield "the columns have other names"
        if self.pairs_fingerprint != stored.pairs_fingerprint:
            yield "the pairs differ, or the examples' ids do"
        if self.tree != stored.tree:
            yield "the label tree differs"
        if self.origin != stored.origin:
            yield "the weights of init_from differ"
        if self.loss_fingerprint != stored.loss_fingerprint:
            yield f'the code of the loss "{self.config.loss.name}" differs'
        for part, _ in sorted(self.parts.items() ^ stored.parts.items()):
            kind, _, name = part.partition("/")
            yield f'the code of the {kind} "{name}" differs'

    def evaluated_as(self, asked: "Manifest", *, adds: bool) -> Self:
        """This run, with the evaluation that is asked for, in place of its own or added to it."""
        now, then = asked.config.flat(), self.config.flat()
        names = [name for name in now if name.startswith(EVALUATING)]
        in_use = {
            name.partition(".")[0] for name in names if now[name] != DEFAULTS[name] or not adds
        }
        changes = {name: now[name] for name in names if name.partition(".")[0] in in_use}
        if adds:
            changes |= {name: then[name] or now[name] for name in _SWITCHES}
            changes |= {name: tuple(dict.fromkeys(then[name] + now[name])) for name in _LISTS}
            changes["ood.near"] = now["ood.near"] or then["ood.near"]
        changed = dataclasses.replace(
            self,
            config=self.config.with_(changes),
            data_fingerprint=(asked if "ood" in in_use else self).data_fingerprint,
            evaluators=(self.evaluators if adds else {}) | asked.evaluators,
        )
        if changed == self:
            return self
        splits = asked.splits_fingerprint
        return dataclasses.replace(changed, identity=self.fingerprint(), splits_fingerprint=splits)


def column_spec_in(config: Config, *, as_released: bool = False) -> ColumnSpec:
    data = config.data
    columns = data.label_column, data.id_column, data.ignore_columns
    return ColumnSpec(*columns, data.empty_cells, as_released=as_released)


def _placeless(name: str, value: Any) -> Any:
    """Benchmarks are known by their file names, so that they may move."""
    if name not in ("faces.verify", "faces.images", "faces.gallery", "faces.probes") or not value:
        return value
    return Path(value).name if isinstance(value, str) else tuple(Path(v).name for v in value)
