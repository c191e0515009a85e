"""Reads and checks all that a run is given."""

from collections.abc import Callable, Iterable
from typing import Any

from hyperspace_jax.data import opening, sources
from hyperspace_jax.data.dataset import Dataset
from hyperspace_jax.distributed import meeting
from hyperspace_jax.errors import UserError
from hyperspace_jax.evaluation.detection import check_near
from hyperspace_jax.evaluation.registry import EVALUATORS
from hyperspace_jax.io import files
from hyperspace_jax.jobs import face_inputs, fetching, image_inputs, inputs, pair_inputs
from hyperspace_jax.jobs.origin import WarmStart
from hyperspace_jax.jobs.paired import FromPairs
from hyperspace_jax.jobs.similarities import FromSimilarities
from hyperspace_jax.jobs.supervised import FromLabels, why_no_pairs
from hyperspace_jax.jobs.supervision import Supervision
from hyperspace_jax.objectives.pairwise import NTXent
from hyperspace_jax.objectives.registry import LOSSES, predicts_classes, takes_pairs
from hyperspace_jax.objectives.regularizers import REGULARIZERS
from hyperspace_jax.options.manifest import Manifest
from hyperspace_jax.options.table import PARTS, Config
from hyperspace_jax.registry import Registry, values
from hyperspace_jax.registry.source import is_ours
from hyperspace_jax.trees import LabelTree

_SUPERVISIONS = (
    FromLabels(),
    *(FromSimilarities(needs_labels=needs) for needs in (True, False)),
    *(FromPairs(are_given=given) for given in (True, False)),
)


def load(
    config: Config,
    data: inputs.Data | None,
    tree: inputs.Tree | None = None,
    pairs: pair_inputs.Given = None,
    *,
    origin: WarmStart | None = None,
    stored: Manifest | None = None,
    missing: fetching.Missing | None = None,
    load_dataset: Callable[..., Dataset] = inputs.load_dataset,
) -> tuple[Manifest, Dataset]:
    """`stored` is the run that is resumed. Calls that share `missing` try no OOD set twice."""
    config = origin.inherited_by(config) if origin else config
    config = face_inputs.with_whole_paths(config.with_(_names(config, data, tree, pairs)))
    supervision = supervision_for(config, pairs)
    asked_sets = [*map(image_inputs.name_of_set, config.ood.sets)]  # Some may not be at hand.
    config = fetching.with_sets_at_hand(config, stored, {} if missing is None else missing)
    as_released = bool(stored and stored.reads_as_released)
    resize_crop = origin and origin.resize_crop_for(config)
    dataset = load_dataset(config, data, supervision, resize_crop, as_released=as_released)
    check_near(config.ood.near, [*dataset.ood_sets, *asked_sets], "ood.near")
    config = image_inputs.fitted_to_weights(config, dataset.train.inputs)
    dataset = supervision.completed(config, dataset, pairs)
    _warn_of_idle_options(config, dataset)
    if dataset.integers:
        reason = "your model gets integers as they are. To scale them, give them as real numbers."
        if config.data.standardize != "none":
            config.refuse_unless_default(["data.standardize"], reason)
        config.refuse_unless_default(["model.input_size"], reason)
    fingerprint, added = dataset.fingerprint(), {*map(image_inputs.name_of_set, config.ood.sets)}
    manifest = Manifest(
        config=config,
        classes=dataset.classes,
        input_shape=dataset.input_shape,
        feature_names=dataset.feature_names,
        data_fingerprint=fingerprint,
        loss_fingerprint=_loss_fingerprint(config, stored),
        tree=inputs.load_tree(config, dataset.classes, tree, as_released=as_released),
        groups=dataset.groups,
        supervision=supervision.name,
        pairs_fingerprint=dataset.pairs.fingerprint(dataset.train.ids) if dataset.pairs else None,
        num_clusters=supervision.num_clusters(config, dataset),
        on_sphere=getattr(config.loss.chosen().part, "on_sphere", False),
        resize_crop=opening.resize_crop_of(dataset.train.inputs),
        parts=_users_parts(config),
        evaluators=_fingerprints(EVALUATORS, config.evaluation.extra),
        origin=origin.mark if origin else None,
        integers=dataset.integers,
        input_dtype="int32" if dataset.integers else str(dataset.train.inputs.dtype),
        splits_fingerprint=dataset.fingerprint(without=added) if added else fingerprint,
        has_unseen_classes=any(map(dataset.has_unseen_classes, (dataset.val, dataset.test))),
        validates_unseen=dataset.has_unseen_classes(dataset.val),
        feature_means=dataset.means,
        reads_as_released=as_released,
    )
    if origin:
        origin.check(manifest)
    meeting.from_each(None)  # A collective would not wait for a slow disk.
    return manifest, dataset


def _warn_of_idle_options(config: Config, dataset: Dataset) -> None:
    if dataset.val or (dataset.pairs and len(dataset.pairs.held_out)):
        idle, lacking = [], ""
    else:
        idle, lacking = ["checkpoint.keep_best", "data.split_seed"], "validation"
    if not (dataset.val or dataset.test):
        idle += [f"evaluation.{name}" for name in ("probes", "kmeans", "retrieval", "extra")]
        lacking = "validation or test"
    reason = f"there are no {lacking} examples. Raise data.validation_fraction to get some."
    config.warn_unless_default(idle, reason)


def supervision_for(config: Config, pairs: pair_inputs.Given = None) -> Supervision:
    are_given = pairs is not None or config.pairs.name is not None
    on_pairs = takes_pairs(loss := config.loss.chosen().part)
    if are_given and not on_pairs:
        raise UserError(f"The pairs have no effect, since {why_no_pairs(config)}")
    supervision = FromPairs(are_given=are_given) if on_pairs else FromLabels()
    if not predicts_classes(loss):
        supervision = FromSimilarities(needs_labels=loss is not NTXent)
    supervision.check(config)
    return supervision


def supervision_of(manifest: Manifest) -> Supervision:
    return next(kind for kind in _SUPERVISIONS if kind.name == manifest.supervision)


def _loss_fingerprint(config: Config, stored: Manifest | None) -> str | None:
    """The first release hashed the source of our own losses too, which has changed since."""
    found = LOSSES.fingerprint(config.loss.name)
    if found and stored and stored.reads_as_released and is_ours(config.loss.chosen().part):
        return stored.loss_fingerprint or found
    return found


def _users_parts(config: Config) -> dict[str, str]:
    """The loss's fingerprint has a place of its own."""
    named = {parts: [getattr(config, name).name] for name, parts in PARTS.items() if name != "loss"}
    named[REGULARIZERS] = list(config.regularizers)
    return {
        f"{parts.kind}/{name}": fingerprint
        for parts, specs in named.items()
        for name, fingerprint in _fingerprints(parts, specs).items()
    }


def _fingerprints(parts: Registry, specs: Iterable[str]) -> dict[str, str]:
    names = (parts.choose(spec).name for spec in specs)
    return {name: fingerprint for name in names if (fingerprint := parts.fingerprint(name))}


def _names(config: Config, data: Any, tree: Any, pairs: Any) -> dict[str, Any]:
    """Where each input can be found again, if anywhere."""
    names: dict[str, Any] = {"data.name": inputs.name_of(config, data)}
    names["ood.sets"] = tuple(map(sources.portable_name, config.ood.sets))
    names["init_from"] = config.init_from and str(files.any_path(config.init_from))
    if tree is not None:
        names["tree.name"] = (
            None if isinstance(tree, LabelTree) else values.coerce("tree", tree, str)
        )
    if pairs is not None:
        names["pairs.name"] = str(files.any_path(pairs)) if sources.is_named(pairs) else None
    return names
