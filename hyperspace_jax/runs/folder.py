"""The files of a run folder, and the check that a folder belongs to a run."""

import contextlib
import dataclasses
import hashlib
import importlib.metadata
import json
import platform
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np

import hyperspace_jax
from hyperspace_jax import aliases
from hyperspace_jax.config import options
from hyperspace_jax.data.images import Framing
from hyperspace_jax.data.reader import Reader
from hyperspace_jax.distributed import hosts
from hyperspace_jax.errors import UserError, listing
from hyperspace_jax.io import files, locks
from hyperspace_jax.labels import Classes
from hyperspace_jax.objectives import Task
from hyperspace_jax.objectives.tree_terms import Ball
from hyperspace_jax.tables.tabular import Roles
from hyperspace_jax.trees import LabelTree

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
    "tree.name",
    "pairs.name",
    "data.group_by",
    "ood.sets",
)
FACE_PATHS = ("faces.verify", "faces.images", "faces.gallery", "faces.probes")
_OPTIONAL = ("groups", "supervision", "pairs_fingerprint", "num_clusters", "on_sphere")

Supervision = Literal["labels", "sampled_pairs", "given_pairs"]


@dataclasses.dataclass(frozen=True)
class Manifest:
    """The content of `run.json`: what makes this run the run that it is."""

    settings: options.Settings
    classes: Classes
    input_shape: tuple[int, ...]
    feature_names: tuple[str, ...]
    data_fingerprint: str
    loss_fingerprint: str | None  # Set for a user's own loss.
    tree: LabelTree | None
    groups: dict[str, str] | None = None  # What `data.group_by` said, so its file may move.
    supervision: Supervision = "labels"
    pairs_fingerprint: str | None = None
    num_clusters: int | None = None  # If it is known before training.
    on_sphere: bool = False  # The loss's choice, kept so that embedding needs no loss.
    framing: Framing | None = (
        None  # How image files become examples, if the examples are 8-bit images.
    )

    @property
    def learns_from_pairs(self) -> bool:
        return self.supervision != "labels"

    @property
    def task(self) -> Task:
        return Task(
            class_names=self.classes.names,
            embedding_dim=self.settings["model.embedding_dim"],
            input_shape=self.input_shape,
            tree=self.tree,
            num_clusters=self.num_clusters,
            hidden=self.settings.get("model.hidden", ()),
            class_shards=self.settings["head.shards"],
        )

    @property
    def reader(self) -> Reader:
        roles = dataclasses.replace(roles_in(self.settings), features=self.feature_names)
        return Reader(self.input_shape, self.framing, roles)

    @property
    def ball(self) -> Ball:
        return Ball(*(self.settings[f"tree.{field.name}"] for field in dataclasses.fields(Ball)))

    def fingerprint(self) -> str:
        """Tells this run from others. Options at their defaults are left out, as new ones are."""
        defaults = _shared_defaults()
        changed = {
            name: _placeless(name, value)
            for name, value in self.settings.items()
            if not name.startswith(_INCIDENTAL)
            and (name not in defaults or value != defaults[name])
        }
        content = [aliases.stored(changed), self.data_fingerprint, self.loss_fingerprint]
        content += [self.pairs_fingerprint] if self.pairs_fingerprint else []
        return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()

    def to_json(self) -> dict[str, Any]:
        versions = {name: importlib.metadata.version(name) for name in _PACKAGES}
        return files.stamp("run", FORMAT_VERSION) | {
            "config": options.nest(aliases.stored(self.settings)),
            "labels": self.classes.labels,
            "class_names": self.classes.names,
            "input_shape": self.input_shape,
            "feature_names": self.feature_names,
            "data_fingerprint": self.data_fingerprint,
            "loss_fingerprint": self.loss_fingerprint,
            "tree": self.tree and dataclasses.asdict(self.tree),
            "framing": self.framing and dataclasses.asdict(self.framing),
            **{name: getattr(self, name) for name in _OPTIONAL},
            "versions": {
                "hyperspace_jax": hyperspace_jax.__version__,
                "python": platform.python_version(),
                **versions,
            },
        }

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> Self:
        defaults = _shared_defaults()
        tree = {name: tuple(part) for name, part in (content["tree"] or {}).items()}
        return cls(
            settings=defaults | aliases.current(options.flatten(content["config"])),
            classes=Classes(tuple(content["labels"]), tuple(content["class_names"])),
            input_shape=tuple(content["input_shape"]),
            feature_names=tuple(content["feature_names"]),
            data_fingerprint=content["data_fingerprint"],
            loss_fingerprint=content["loss_fingerprint"],
            tree=LabelTree(**tree) if tree else None,
            framing=Framing(**content["framing"]) if content.get("framing") else None,
            **{name: content[name] for name in _OPTIONAL if name in content},
        )

    def differences(self, stored: "Manifest") -> list[str]:
        """How this run departs from a stored one. Options added since count at their defaults."""
        found = [
            f"{name} was {before!r} and is now {self.settings[name]!r}"
            for name, option in options.options_for(self.settings).items()
            if _placeless(name, before := stored.settings.get(name, option.default))
            != _placeless(name, self.settings[name])
            and not name.startswith(_INCIDENTAL)
        ]
        if not found and self.data_fingerprint != stored.data_fingerprint:
            found.append("the data differs")
        if not found and self.pairs_fingerprint != stored.pairs_fingerprint:
            found.append("the pairs differ, or the examples' ids do")
        if not found and self.tree != stored.tree:
            found.append("the label tree differs")
        if not found and self.loss_fingerprint != stored.loss_fingerprint:
            found.append(f'the code of the loss "{self.settings["loss.name"]}" differs')
        return found


def roles_in(settings: options.Settings) -> Roles:
    return Roles(settings["data.label_column"], settings["data.id_column"])


def _placeless(name: str, value: Any) -> Any:
    """Benchmarks are known by their file names, so that they may move."""
    if name not in FACE_PATHS or value is None:
        return value
    return Path(value).name if isinstance(value, str) else tuple(Path(v).name for v in value)


def _shared_defaults() -> options.Settings:
    return {name: option.default for name, option in options.shared_options().items()}


class RunFolder:
    """Nothing in it names its own path, so it can be moved or copied."""

    def __init__(self, workdir: files.PathLike) -> None:
        self.path = files.any_path(workdir)
        self.manifest_path = self.path / "run.json"
        self.metrics_path = self.path / "metrics.jsonl"
        self.results_path = self.path / "results.json"  # Written last: the mark of a finished run.
        self.checkpoints_path = self.path / "checkpoints"
        self.plots_path = self.path / "plots"
        self.detectors_path = self.path / "detectors"
        self.clusters_path = self.path / "clusters.npz"
        self.contradictions_path = self.path / "contradictions.csv"

    def table_path(self, split: str) -> Path:
        """Where the cluster of each example of "train", "val" or "test" goes."""
        return self.path / ("clusters.csv" if split == "train" else f"clusters_{split}.csv")

    def manifest(self) -> Manifest:
        if not self.manifest_path.exists():
            raise UserError(
                f"{self.path} is not a run folder: it has no run.json. Give the folder that was "
                "the workdir of a training run."
            )
        content = files.read_json(self.manifest_path)
        files.check_stamp(content, self.manifest_path, "run", FORMAT_VERSION)
        try:
            return Manifest.from_json(content)
        except (KeyError, TypeError, AttributeError) as error:
            raise UserError(
                f"{self.manifest_path} is damaged ({error!r}). Restore it from a copy."
            ) from error

    def check_available(self, manifest: Manifest) -> None:
        """Refuses a folder that holds another run, or files that this run would overwrite."""
        if self.manifest_path.exists():
            if differences := manifest.differences(self.manifest()):
                raise UserError(
                    f"{self.path} holds another run: {'; '.join(differences)}. Choose a new "
                    "workdir, or repeat the original command to resume that run."
                )
            return
        ours = [self.metrics_path, self.results_path, self.checkpoints_path]
        ours += [self.plots_path, self.detectors_path]
        if manifest.learns_from_pairs:
            ours += [self.clusters_path, self.contradictions_path]
            ours += map(self.table_path, ("train", "val", "test"))
        if taken := [path.name for path in ours if path.exists()]:
            raise UserError(
                f"{self.path} is not a run folder, but already has {listing(taken)}. Choose a "
                "new workdir."
            )

    @contextlib.contextmanager
    def claimed(self, manifest: Manifest) -> Iterator[None]:
        """Makes the folder this job's, for as long as it lives."""
        own = manifest.fingerprint() + repr((manifest.settings["head.shards"], manifest.tree))
        marks = hosts.from_each(np.frombuffer(hashlib.sha256(own.encode()).digest(), np.uint8))
        if (marks != marks[0]).any():
            raise UserError("The hosts have different configs or data. Give each the same.")
        with contextlib.ExitStack() as held:
            if hosts.is_writer():
                files.make_folder(self.path)
                held.enter_context(locks.held(self.path))
                self.check_available(manifest)  # Another run may have come and gone since.
                if not self.manifest_path.exists():
                    files.write_json(self.manifest_path, manifest.to_json())
            hosts.wait("claimed")
            if not self.manifest_path.exists():
                raise UserError(
                    f"Host {hosts.index()} does not see the first host's files in {self.path}. "
                    "Choose a workdir in a bucket, or on a disk that all hosts share."
                )
            yield

    @contextlib.contextmanager
    def for_outputs(self) -> Iterator["RunFolder"]:
        """A folder on this machine. Every host makes the outputs, and the writer's are kept."""
        staging = files.staged(self.path, last=self.results_path.name)
        with staging if hosts.is_writer() else tempfile.TemporaryDirectory() as local:
            yield RunFolder(local)
        hosts.wait("outputs")

    def results(self) -> dict[str, float] | None:
        return files.read_json(self.results_path) if self.results_path.exists() else None

    def history(self) -> list[dict[str, float]]:
        if not self.metrics_path.exists():
            return []
        *lines, _torn = files.read_bytes(self.metrics_path).split(b"\n")
        records = []
        for number, line in enumerate(lines, start=1):
            try:
                records.append(json.loads(line))
            except ValueError as error:
                raise UserError(
                    f"{self.metrics_path}, line {number} is damaged. Remove that line."
                ) from error
        return records
