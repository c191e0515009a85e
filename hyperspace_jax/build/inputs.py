"""The data set, with its tree and its pairs, that options name or a caller passes."""

import dataclasses
import math
from typing import Any

import numpy as np
from flax import nnx

from hyperspace_jax.build import faces, fetching, parts
from hyperspace_jax.data import loading, opening, pair_loading, sources
from hyperspace_jax.data.dataset import Dataset
from hyperspace_jax.data.pair_loading import PairSpec
from hyperspace_jax.data.spec import DataSpec
from hyperspace_jax.data.texts import Tokenizer
from hyperspace_jax.data.trained_on import digest_of
from hyperspace_jax.distributed import meeting
from hyperspace_jax.errors import UserError
from hyperspace_jax.evaluation.detection import check_near
from hyperspace_jax.io import files
from hyperspace_jax.models import text_configs, weight_files
from hyperspace_jax.objectives.supervision import Supervision
from hyperspace_jax.options import checking, effects
from hyperspace_jax.options.table import DEFAULTS, Options
from hyperspace_jax.registry import values
from hyperspace_jax.runs import arguments
from hyperspace_jax.runs.fitting import fit
from hyperspace_jax.runs.folder import RunFolder
from hyperspace_jax.runs.manifest import Manifest
from hyperspace_jax.runs.warm_start import WarmStart
from hyperspace_jax.tables.column_spec import ColumnSpec
from hyperspace_jax.trees import LabelTree

_MAX_WIDTH = 2048
_OF_PRETRAINING = (
    *("data.", "model.", "pretrain.", "optimizer.", "schedule.", "clusters.count"),
    *("batch_size", "compute_dtype", "num_devices", "deterministic"),
    *("logging.progress", "logging.every_steps"),
)


@dataclasses.dataclass
class Shared:
    """What the runs of a sweep have in common, so that nothing is read or tried twice."""

    missing: fetching.Missing = dataclasses.field(default_factory=dict)
    _last: tuple[Any, Dataset] | None = None

    def loaded(
        self, data: loading.Data, name: str | None, spec: DataSpec, earlier: WarmStart | None
    ) -> Dataset:
        """Keeps one data set in memory, for as long as consecutive runs share it."""
        keys = earlier.trained_on if earlier else None
        asked = name, spec, None if keys is None else digest_of(keys)
        if self._last is None or self._last[0] != asked:
            self._last = None  # Before the next is read.
            self._last = asked, loading.load_dataset(name or data, spec, keys)
        return self._last[1]


def dataset(
    options: Options,
    data: loading.Data | None = None,
    tree: loading.Tree | None = None,
    pairs: pair_loading.Given = None,
    *,
    folder: RunFolder | None = None,
    shared: Shared | None = None,
) -> tuple[Options, Dataset]:
    """Loads the data set, and returns it with the options that apply to it.

    A run that is resumed in `folder` reads its files as it did before.
    """
    shared, stored = shared or Shared(), folder.stored() if folder else None
    tree = options.tree.name if tree is None else tree
    pairs = options.pairs.name if pairs is None else pairs
    options = faces.with_whole_paths(options.with_(_names(options, data, tree, pairs)))
    options = _with_shared_pretraining(options, data, pairs, stored, shared)
    earlier = WarmStart.of(options.init_from, folder)
    options = _inheriting(options, earlier.manifest) if earlier else options
    options, tokenizer = for_text(options, earlier)
    supervision = Supervision.of(parts.loss(options), has_pairs=pairs is not None)
    options = effects.before_data(options, supervision, has_tree=tree is not None)

    asked_sets = [*map(sources.short_name, options.ood.sets)]
    options = fetching.with_sets_at_hand(options, stored, shared.missing)
    spec = _spec(options, supervision, earlier, stored, tokenizer)
    found = shared.loaded(data, options.data.name, spec, earlier)
    check_near(options.ood.near, [*found.ood_sets, *asked_sets], "ood.near")
    found = dataclasses.replace(
        found,
        tree=loading.load_tree(tree, found.classes, as_released=spec.columns.as_released),
        missing_sets=tuple(name for name in asked_sets if name not in found.ood_sets),
    )
    if supervision.finds_clusters:
        drawing = {n: value for n, value in vars(options.pairs).items() if hasattr(PairSpec, n)}
        found = pair_loading.with_pairs(found, pairs, PairSpec(**drawing, seed=options.seed))

    options = effects.with_data(options, supervision, found, lambda: _loss_learns(options, found))
    meeting.from_each(None)  # A collective would not wait for a slow disk.
    return fitted_to_weights(_as_wide_as_inputs(options, found), found.train.inputs), found


def _with_shared_pretraining(
    options: Options, data: Any, pairs: Any, stored: Manifest | None, shared: Shared
) -> Options:
    """Finishes the run in `pretrain.folder`, which only pretrains, and starts from it."""
    asked = options.pretrain
    if not asked.folder or not (asked.steps or asked.layerwise_steps):
        return options
    folder = RunFolder(asked.folder)
    if options.init_from not in (None, str(folder.path)):
        raise UserError("pretrain.folder and init_from both give the starting weights. Set one.")
    if not stored or folder.stored():  # A run that has begun needs it no longer.
        kept = {n: v for n, v in options.flat.items() if n.startswith(_OF_PRETRAINING)}
        alone = checking.check(values.nest(kept | {"loss.name": "sphere_pair", "epochs": 0}))
        alone = dataclasses.replace(alone, inherited=frozenset(alone.flat))
        alone = alone.with_({"pretrain.folder": None})
        alone, found = dataset(alone, data, None, pairs, folder=folder, shared=shared)
        built = parts.model(alone), parts.loss(alone), found
        keywords = parts.keywords(alone, found)
        fit(*built, optimizer=parts.optimizer(alone), workdir=folder.path, **keywords)
    return options.with_({"init_from": str(folder.path)})


def _as_wide_as_inputs(options: Options, found: Dataset) -> Options:
    """A model that starts from its inputs keeps them all, unless its width was chosen."""
    if not options.model.from_inputs or "model.embedding_dim" not in options.inherited:
        return options
    return options.with_({"model.embedding_dim": min(math.prod(found.input_shape), _MAX_WIDTH)})


def fitted_to_weights(options: Options, inputs: np.ndarray) -> Options:
    """Arrays are resized to pretrained weights' own size, unless the options name another."""
    if options.model.pretrained is None or options.init_from:
        return options
    if (resize_crop := weight_files.find(options.model.pretrained).resize_crop) is None:
        return options
    opening.require_pixels(inputs, "model.pretrained", "The data")
    side = resize_crop.height
    is_sized = (
        options.model.input_size or options.data.image_size or inputs.shape[1:3] == (side, side)
    )
    return options if is_sized else options.with_({"model.input_size": side})


def for_text(options: Options, earlier: WarmStart | None) -> tuple[Options, Tokenizer | None]:
    """Fills in what a text encoder's options leave to its weights, and gives its tokenizer."""
    if earlier:
        tokenizer, theirs = earlier.manifest.data.tokenizer, earlier.manifest.model.network.options
    elif options.model.pretrained:
        weights = weight_files.find(options.model.pretrained)
        tokenizer, theirs = weights.tokenizer, tuple(weights.options.items())
    if not (earlier or options.model.pretrained) or tokenizer is None:
        return options, None
    if options.model.name != "bert":
        raise UserError(
            f"{options.model.pretrained} is a text encoder, but model.name is "
            f'"{options.model.name}". Set it to "bert".'
        )
    own = dict(options.model.options)
    for name, value in theirs:
        if name in ("sizes", "epsilon") and own[name] and own[name] != value:
            raise UserError(f"model.{name} follows the weights, which have {value}. Leave it out.")
        own[name] = value if own[name] in (None, ()) else own[name]
    taken = {f"model.{name}": value for name, value in own.items()}
    if "model.embedding_dim" in options.inherited and not own["projection"]:
        taken["model.embedding_dim"] = text_configs.width_of(own)
    data = options.data
    tokenizer = text_configs.adjusted(tokenizer, own, data.max_tokens, data.text_prefix)
    return options.with_(taken), tokenizer


def _spec(
    options: Options,
    supervision: Supervision,
    earlier: WarmStart | None,
    stored: Manifest | None,
    tokenizer: Tokenizer | None,
) -> DataSpec:
    data, resize_crop = options.data, earlier and earlier.manifest.data.resize_crop
    if options.model.pretrained and not earlier:
        resize_crop = weight_files.find(options.model.pretrained).resize_crop
    columns = data.label_column, data.id_column, data.ignore_columns, data.empty_cells
    is_told = data.validation_fraction not in (0, DataSpec.validation_fraction)
    is_told &= "data.validation_fraction" not in options.inherited
    return arguments.data_spec(
        supervision,
        parts.evaluators(options),
        earlier,
        stored,
        **{name: value for name, value in vars(data).items() if hasattr(DataSpec, name)},
        keeps_integers=options.model.chosen().is_users,
        tests_on_validation=is_told and data.validation_by_class is False,
        fold=options.seed % (data.folds or 1),
        stops_early=bool(options.early_stopping.patience),
        calibrates=bool(options.ood.detectors),
        ood_sets=options.ood.sets,
        columns=ColumnSpec(*columns, data.input_column),
        tokenizer=tokenizer,
        resize_crop=resize_crop,
    )


def _names(options: Options, data: Any, tree: Any, pairs: Any) -> dict[str, Any]:
    """The options that name each input's file, which are None for an input in memory."""
    data = options.data.name if data is None else data
    return {
        "data.name": sources.portable_name(data) if sources.is_named(data) else None,
        "tree.name": None
        if isinstance(tree, LabelTree)
        else values.coerce("tree", tree, str | None),
        "pairs.name": str(files.any_path(pairs)) if sources.is_named(pairs) else None,
        "ood.sets": tuple(map(sources.portable_name, options.ood.sets)),
        "init_from": options.init_from and str(files.any_path(options.init_from)),
    }


def _inheriting(options: Options, earlier: Manifest) -> Options:
    """The options, with the inputs prepared as they were for the run in `init_from`."""
    model = earlier.model
    taken: dict[str, Any] = {
        "model.pretrained": model.pretrained,
        "model.input_size": model.input_size,
    }
    taken |= {"data.standardize": model.standardize, "data.scale": model.input_scale}
    clashes = {name: then for name, then in taken.items() if options.flat[name] != DEFAULTS[name]}
    # A module that was given to `fit` has no registered name.
    named = {"model.name": model.network.name} if earlier.is_config else {}
    for name, then in (named | clashes).items():
        if (now := options.flat[name]) != then:
            raise UserError(
                f"{name} is {now!r}, but the run in init_from has {then!r}. Use that run's."
            )
    return options.with_(taken)


def _loss_learns(options: Options, found: Dataset) -> bool:
    learner = parts.plan(options, found).learner_shapes()
    return bool(nnx.state((learner.objective, learner.regularizers), nnx.Param))
