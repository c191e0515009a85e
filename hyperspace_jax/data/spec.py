"""How data is read and split."""

import dataclasses

from hyperspace_jax.data.images import ResizeCrop
from hyperspace_jax.data.texts import Tokenizer
from hyperspace_jax.tables.column_spec import DEFAULT_COLUMNS, ColumnSpec


@dataclasses.dataclass(frozen=True, kw_only=True)
class DataSpec:
    """How data is read and split. The same data and spec always give the same data set."""

    # What the loss and the model can take.
    needs_labels: bool = True
    finds_clusters: bool = False  # The classes are then those of all splits.
    allows_unseen: bool = False  # Otherwise a label that training lacks is more likely a mistake.
    keeps_integers: bool = False  # Such as token ids.

    validation_fraction: float | None = 0.1  # 0 trains on x_val too. None leaves the splits alone.
    tests_on_validation: bool = False  # With x_val and no x_test, that is the test split.
    split_seed: int = 0
    test_fraction: float = 0.0
    folds: int | None = None
    fold: int = 0  # The one that is tested.
    stops_early: bool = False  # Validation then chooses the step, and may not set thresholds too.
    calibrates: bool = False  # Whether further examples are held out for those.
    validation_by_class: bool | None = False  # None follows the test classes.
    test_class_fraction: float = 0.0
    ood_classes: tuple[str, ...] = ()
    ood_sets: tuple[str, ...] = ()  # The names of further sources.
    group_by: str | None = None
    groups: dict[str, str] | None = None  # What `group_by` said before, so its file may move.

    similar_labels: str | None = None  # "merge" or "keep". None refuses them.
    offsets: tuple[float, ...] | None = None  # Taken from the features first. None chooses them.
    tfds_dir: str | None = None
    columns: ColumnSpec = DEFAULT_COLUMNS
    resize_crop: ResizeCrop | None = None  # That of earlier weights. The next two change it.
    image_size: int | None = None
    center_crop: float | None = None
    skip_unreadable: bool = False
    tokenizer: Tokenizer | None = None  # For a network that reads text.
