"""The keywords of `fit` that are plain values, and those that only `train` passes."""

import dataclasses
from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple

from hyperspace_jax.evaluation.evaluator import DISTANCES
from hyperspace_jax.evaluation.faces import Faces
from hyperspace_jax.evaluation.partitions import ClusterSpec
from hyperspace_jax.registry.limits import (
    BelowOne,
    Between,
    Count,
    NotNegative,
    Positive,
    Seed,
    UpToOne,
    Whole,
    one_of,
)
from hyperspace_jax.training.pretraining import Pretraining
from hyperspace_jax.trees.ball import Ball

ComputeDtype = Annotated[str, one_of("float32", "bfloat16")]
ClassWeighting = Annotated[str, one_of("none", "balanced")]
Distance = Annotated[str, one_of(*DISTANCES)]


class Description(NamedTuple):
    """What a run was asked for, by name. `run.json` stores it, and resuming compares it."""

    values: Mapping[str, Any]
    defaults: Mapping[str, Any]  # Of those that decide the weights. An older run may lack some.
    is_config: bool


@dataclasses.dataclass(frozen=True, kw_only=True)
class Learning:
    """The settings that decide the trained weights, together with the parts and the data."""

    seed: Seed = 0
    epochs: Whole | None = None
    min_steps: Count | None = None
    batch_size: Count = 128
    microbatches: Count = 1
    compute_dtype: ComputeDtype = "float32"
    per_class: Count | None = None
    sample_fraction: UpToOne = 1.0
    label_smoothing: BelowOne = 0.0
    class_weighting: ClassWeighting = "none"
    patience: Count | None = None
    min_delta: NotNegative = 0.0
    lowest_loss_after: Count | None = None
    selection_metric: str | None = None
    restore_best: bool = False
    examples_per_pair: Count | None = None
    ball: Ball = Ball()  # noqa: RUF009 (these are frozen)
    pretraining: Pretraining = Pretraining()  # noqa: RUF009
    clusters: ClusterSpec = ClusterSpec()  # noqa: RUF009


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings(Learning):
    """The further ones may change when a run is resumed."""

    init_from: str | None = None  # Its weights are compared, and not its path.

    metric: Distance = "cosine"
    curvature: Positive | None = None
    detectors: tuple[str, ...] = ()
    keep: Between = 0.95
    near: tuple[str, ...] = ()
    faces: Faces | None = None
    plots: bool = True

    num_devices: Count | None = None
    shards: Count = 1
    on_device: bool | None = None
    deterministic: bool = False

    log_every_steps: Count = 100
    validate_every_epochs: Count = 1
    progress: bool = True
    tensorboard: bool = False
    profile_steps: Whole = 0
    save_every_seconds: NotNegative = 30.0
    save_every_steps: Count | None = None
    keep_checkpoints: Count = 2
    keep_best: bool = False

    description: Description | None = None  # With None, the parts and these settings describe it.
    joins_table: bool = False  # Whether its results must be of the very kind of other runs'.

    @property
    def learning(self) -> Learning:
        return Learning(**{name: getattr(self, name) for name in Learning.__annotations__})
