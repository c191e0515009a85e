"""Turns the arguments of `fit`, in any form that it takes, into a checked plan."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from flax import linen, nnx

from hyperspace_jax.data import loading, pair_loading
from hyperspace_jax.data.augmenting import Augmentation
from hyperspace_jax.data.dataset import Dataset
from hyperspace_jax.data.spec import DataSpec
from hyperspace_jax.distributed import launch, meeting
from hyperspace_jax.errors import UserError
from hyperspace_jax.evaluation.detection import check_near
from hyperspace_jax.evaluation.partitions import ClusterSpec
from hyperspace_jax.evaluation.registry import EVALUATORS
from hyperspace_jax.models.adapter import Adapter
from hyperspace_jax.models.encoder import STANDARDIZATIONS
from hyperspace_jax.models.spec import EncoderSpec, example_batch, returning
from hyperspace_jax.objectives import Objective, PairObjective
from hyperspace_jax.objectives.registry import LOSSES
from hyperspace_jax.objectives.regularizers import REGULARIZERS
from hyperspace_jax.objectives.supervision import Supervision
from hyperspace_jax.optim.spec import OptimizerSpec
from hyperspace_jax.registry import Choice, described, values
from hyperspace_jax.registry.limits import BelowOne, Count, one_of
from hyperspace_jax.runs.folder import RunFolder, preflight
from hyperspace_jax.runs.manifest import Manifest
from hyperspace_jax.runs.plan import Plan
from hyperspace_jax.runs.settings import Settings
from hyperspace_jax.runs.warm_start import WarmStart
from hyperspace_jax.tables.column_spec import ColumnSpec

_OF_FOLDERS = ("keep_best", "tensorboard", "profile_steps", "save_every_steps")


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Keywords(Settings):
    """The settings, and the keywords that say how raw data is read and scaled."""

    standardize: Annotated[str, one_of(*STANDARDIZATIONS)] = "feature"
    validation_fraction: BelowOne | None = None
    test_fraction: BelowOne = 0.0
    num_clusters: Count | None = None
    label_column: str | None = None
    id_column: str | None = None
    input_column: str | None = None
    ignore_columns: tuple[str, ...] = ()
    empty_cells: str | None = None


def make_plan(
    model: Any,
    loss: Any,
    data: Any,
    folder: RunFolder | None = None,
    *,
    optimizer: Any,
    tree: loading.Tree | None = None,
    pairs: pair_loading.Given = None,
    regularizers: Sequence[Any] = (),
    augment: Any = None,
    evaluators: Any = (),
    **keywords: Any,
) -> Plan:
    """Parts that are built already, as `train` passes them, are taken as they are."""
    if isinstance(scaling := keywords.get("standardize"), bool):
        keywords["standardize"] = "feature" if scaling else "none"
    settings = _Keywords(**values.checked_keywords(_Keywords, keywords, "fit"))
    if settings.num_clusters:
        settings = dataclasses.replace(settings, clusters=ClusterSpec(count=settings.num_clusters))
    _check_module(model)
    parts: dict[str, Any] = {
        "loss": _loss(loss),
        "optimizer": OptimizerSpec.of(optimizer),
        "regularizers": tuple(map(REGULARIZERS.take, _listed("regularizers", regularizers))),
        "augmentation": Augmentation.of(augment),
        "evaluators": _evaluators(evaluators),
    }
    if not isinstance(data, Dataset):
        _refuse_idle(settings, parts["loss"], folder)
        launch.start()
        preflight(folder, settings.num_devices, settings.shards)
        data = _dataset(data, tree, pairs, parts, settings, folder)
    on_sphere = getattr(parts["loss"].part, "on_sphere", False)
    model = model if isinstance(model, EncoderSpec) else _encoder(model, data, settings)
    model = dataclasses.replace(model, on_sphere=on_sphere, takes_integers=data.integers)
    parts["augmentation"].check(data)
    if not any(part.is_users for part in (parts["loss"], *parts["regularizers"])):
        data = dataclasses.replace(data, extras={})  # Ours read none.
    return Plan(dataset=data, model=model, settings=settings, **parts)


def data_spec(
    supervision: Supervision,
    evaluators: Sequence[str],
    earlier: WarmStart | None,
    stored: Manifest | None,
    **fields: Any,
) -> DataSpec:
    """A spec with these fields, for data that such a loss can learn from.

    Inputs are centred as for an `earlier` network, and a `stored` run keeps its splits.
    """
    fields["offsets"] = (earlier.manifest.data.offsets or ()) if earlier else None
    fields["calibrates"] &= fields["stops_early"]
    if stored:
        then = stored.data
        rules = {"as_released": then.columns.as_released, "is_legacy": then.columns.is_legacy}
        fields["columns"] = dataclasses.replace(fields["columns"], **rules)
        fields |= {"stops_early": then.stops_early, "calibrates": then.calibrates}
        fields["tests_on_validation"] = then.tests_on_validation
    by_class = fields.get("test_class_fraction") or fields.get("validation_by_class")
    if supervision is Supervision.GIVEN_PAIRS:  # They may name any training example.
        fields |= {"validation_fraction": None, "tests_on_validation": False}
    return DataSpec(
        needs_labels=supervision.needs_labels,
        finds_clusters=supervision.finds_clusters,
        allows_unseen=bool(supervision.retrieves or by_class or "retrieval" in evaluators),
        **fields,
    )


def _dataset(
    data: Any,
    tree: Any,
    pairs: Any,
    parts: dict[str, Any],
    settings: _Keywords,
    folder: RunFolder | None,
) -> Dataset:
    supervision = Supervision.of(parts["loss"], has_pairs=pairs is not None)
    told = settings.validation_fraction
    fraction = DataSpec.validation_fraction if told is None else told
    columns = ColumnSpec.given(
        settings.label_column,
        settings.id_column,
        settings.ignore_columns,
        settings.empty_cells,
        settings.input_column,
    )
    earlier = WarmStart.of(settings.init_from, folder)
    spec = data_spec(
        supervision,
        list(parts["evaluators"]),
        earlier,
        folder.stored() if folder else None,
        validation_fraction=fraction,
        tests_on_validation=bool(told),
        test_fraction=settings.test_fraction,
        stops_early=bool(settings.patience),
        calibrates=bool(settings.detectors),
        keeps_integers=True,
        columns=columns,
    )
    dataset = loading.load_dataset(data, spec, earlier.trained_on if earlier else None)
    if settings.test_fraction and (dataset.has_own_test or pairs is not None):
        reason = "the data has x_test" if pairs is None else "the pairs may name any example"
        raise UserError(f"test_fraction has no effect, since {reason}. Leave it out.")
    if told and dataset.has_own_validation and pairs is None:
        raise UserError(
            "validation_fraction has no effect, since the data has x_val. Leave it out."
        )
    check_near(settings.near, dataset.ood_sets, "near")
    dataset = dataclasses.replace(dataset, tree=loading.load_tree(tree, dataset.classes))
    if supervision.finds_clusters:
        held = pair_loading.PairSpec(validation_fraction=fraction or 0, seed=settings.seed)
        dataset = pair_loading.with_pairs(dataset, pairs, held)
    meeting.from_each(None)  # A collective would not wait for a slow disk.
    return dataset


def _check_module(model: Any) -> None:
    if not isinstance(model, EncoderSpec | nnx.Module | linen.Module):
        found = f"the class {model.__name__}" if isinstance(model, type) else described(model)
        raise UserError(
            f"model is {found}. Give an NNX or a Linen module, such as Net(nnx.Rngs(0))."
        )


def _encoder(module: Any, dataset: Dataset, settings: _Keywords) -> EncoderSpec:
    network = returning(module)
    example = example_batch(dataset.input_shape, integers=dataset.integers)
    try:
        dim = Adapter(module, network.name, example, None, nnx.Rngs(0)).dim
    except UserError:
        raise
    except (TypeError, ValueError) as error:  # As JAX and Flax report shapes that do not fit.
        raise UserError(
            f'The model "{network.name}" cannot take {described(example)}, which is a batch of two '
            f"of these examples ({str(error).splitlines()[0]}). Size its first layer for them."
        ) from error
    assert dim is not None
    return EncoderSpec(network=network, embedding_dim=dim, standardize=settings.standardize)


def _loss(loss: Any) -> Choice:
    if isinstance(loss, Objective | PairObjective):
        raise UserError(
            f"loss is built already, but fit builds it for the data. Give the class, "
            f"{type(loss).__name__}, with any options in a functools.partial."
        )
    return LOSSES.take(loss)


def _evaluators(given: Any) -> dict[str, Choice]:
    """Names each evaluator by its key in a dict, by its spec, or else by its function's name."""
    if isinstance(given, Mapping):
        return {name: EVALUATORS.take(evaluator) for name, evaluator in given.items()}
    named: dict[str, Choice] = {}
    for evaluator in _listed("evaluators", given):
        choice = EVALUATORS.take(evaluator)
        name = evaluator if isinstance(evaluator, str) else choice.name
        named[f"{name}_{len(named) + 1}" if named.get(name, choice) != choice else name] = choice
    return named


def _listed(keyword: str, given: Any) -> list[Any]:
    if isinstance(given, str) or callable(given):
        raise UserError(f"{keyword} must be a list, even of one.")
    return list(given)


def _refuse_idle(settings: _Keywords, loss: Choice, folder: RunFolder | None) -> None:
    on_pairs = Supervision.of(loss, has_pairs=False).finds_clusters
    idle = dict.fromkeys(_OF_FOLDERS if folder is None else (), "there is no workdir")
    idle |= {"per_class" if on_pairs else "num_clusters": f'the loss is "{loss.name}"'}
    idle |= {"min_steps": "epochs is set"} if settings.epochs is not None else {}
    idle |= {} if settings.detectors else dict.fromkeys(("keep", "near"), "there are no detectors")
    for name, reason in idle.items():
        if getattr(settings, name) != getattr(_Keywords, name):
            raise UserError(f"{name} has no effect, since {reason}. Leave it out.")
