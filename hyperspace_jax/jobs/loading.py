"""Reads and checks all that a run is given."""

from collections.abc import Callable
from typing import Any

from hyperspace_jax.config.manifest import Manifest
from hyperspace_jax.config.table import Config
from hyperspace_jax.data import opening, sources
from hyperspace_jax.data.dataset import Dataset
from hyperspace_jax.errors import UserError
from hyperspace_jax.io import files
from hyperspace_jax.jobs import face_inputs, image_inputs, inputs, pair_inputs
from hyperspace_jax.jobs.paired import FromPairs
from hyperspace_jax.jobs.supervised import FromLabels, why_no_pairs
from hyperspace_jax.jobs.supervision import Supervision
from hyperspace_jax.objectives.registry import LOSSES, takes_pairs
from hyperspace_jax.registry import values
from hyperspace_jax.trees import LabelTree

_SUPERVISIONS = FromLabels(), FromPairs(are_given=False), FromPairs(are_given=True)


def load(
    config: Config,
    data: inputs.Data | None,
    tree: inputs.Tree | None = None,
    pairs: pair_inputs.Given = None,
    load_dataset: Callable[..., Dataset] = inputs.load_dataset,
) -> tuple[Manifest, Dataset]:
    config = face_inputs.with_whole_paths(config.with_(_names(config, data, tree, pairs)))
    supervision = supervision_for(config, pairs)
    dataset = load_dataset(config, data, supervision)
    config = image_inputs.fitted_to_weights(config, dataset.train.inputs)
    dataset = supervision.completed(config, dataset, pairs)
    manifest = Manifest(
        config=config,
        classes=dataset.classes,
        input_shape=dataset.input_shape,
        feature_names=dataset.feature_names,
        data_fingerprint=dataset.fingerprint(),
        loss_fingerprint=LOSSES.fingerprint(config.loss.name),
        tree=inputs.load_tree(config, dataset.classes, tree),
        groups=dataset.groups,
        supervision=supervision.name,
        pairs_fingerprint=dataset.pairs.fingerprint(dataset.train.ids) if dataset.pairs else None,
        num_clusters=supervision.num_clusters(config, dataset),
        on_sphere=getattr(config.loss.chosen().part, "on_sphere", False),
        framing=opening.framing_of(dataset.train.inputs),
    )
    return manifest, dataset


def supervision_for(config: Config, pairs: pair_inputs.Given = None) -> Supervision:
    are_given = pairs is not None or config.pairs.name is not None
    on_pairs = takes_pairs(config.loss.chosen().part)
    if are_given and not on_pairs:
        raise UserError(f"The pairs have no effect, since {why_no_pairs(config)}")
    supervision = FromPairs(are_given=are_given) if on_pairs else FromLabels()
    supervision.check(config)
    return supervision


def supervision_of(manifest: Manifest) -> Supervision:
    return next(kind for kind in _SUPERVISIONS if kind.name == manifest.supervision)


def _names(config: Config, data: Any, tree: Any, pairs: Any) -> dict[str, Any]:
    """Where each input can be found again, if anywhere."""
    names: dict[str, Any] = {"data.name": inputs.name_of(config, data)}
    names["ood.sets"] = tuple(map(sources.portable_name, config.ood.sets))
    if tree is not None:
        names["tree.name"] = (
            None if isinstance(tree, LabelTree) else values.coerce("tree", tree, str)
        )
    if pairs is not None:
        names["pairs.name"] = str(files.local_path(pairs)) if sources.is_named(pairs) else None
    return names
