"""Which options exist, with their types, defaults and limits.

The base config lists the shared options. Some sections also name a component, whose keyword
parameters are the rest of that section's options.
"""

import functools
from collections.abc import Callable, Container, Iterable, Mapping
from typing import Any

from ml_collections import ConfigDict

from hyperspace_jax import aliases
from hyperspace_jax.clustering.assignment import METHODS
from hyperspace_jax.configs import base
from hyperspace_jax.errors import UserError, listing, require, suggest
from hyperspace_jax.models.encoder import BACKBONES, STANDARDIZATIONS
from hyperspace_jax.objectives import registry
from hyperspace_jax.objectives.tree_terms import TREE_LOSSES
from hyperspace_jax.optim.optimizers import OPTIMIZERS, SCHEDULES
from hyperspace_jax.registry import values
from hyperspace_jax.registry.values import Option

Settings = dict[str, Any]  # A whole config, flat: {"loss.margin": 0.5, ...}.
CHANGED_DEFAULTS = "checkpoint.changed_defaults"

COMPONENTS: dict[str, Mapping[str, Callable[..., Any]]] = {
    "loss": registry.BUILT_IN,
    "tree_loss": TREE_LOSSES,
    "model": BACKBONES,
    "optimizer": OPTIMIZERS,
    "schedule": SCHEDULES,
}

_POSITIVE = (lambda value: value > 0, "above 0")
_NOT_NEGATIVE = (lambda value: value >= 0, "at least 0")
_SHARE = (lambda value: 0 <= value < 1, "at least 0 and below 1")
_PART = (lambda value: 0 < value <= 1, "above 0 and at most 1")
_CHANCE = (lambda value: 0 <= value <= 1, "from 0 to 1")
_SEED = (lambda value: 0 <= value < 2**32, "from 0 to 4294967295")
_LIMITS: dict[str, tuple[Callable[[Any], bool], str]] = {
    "seed": _SEED,
    "epochs": _POSITIVE,
    "min_steps": _POSITIVE,
    "batch_size": _POSITIVE,
    "microbatches": _POSITIVE,
    "head.shards": _POSITIVE,
    "head.sample_fraction": _PART,
    "optimizer.tuned_at_batch": _POSITIVE,
    "logging.profile_steps": _NOT_NEGATIVE,
    "compute_dtype": (lambda value: value in ("float32", "bfloat16"), "float32 or bfloat16"),
    "num_devices": _POSITIVE,
    "data.validation_fraction": _SHARE,
    "data.split_seed": _SEED,
    "data.standardize": (STANDARDIZATIONS.__contains__, f"one of {listing(STANDARDIZATIONS)}"),
    "data.image_size": _POSITIVE,
    "data.center_crop": _PART,
    "augment.crop_area": _PART,
    "augment.color": (
        lambda most: len(most) in (0, 4) and all(0 <= m <= 1 for m in most) and most[3:] <= (0.5,),
        "four fractions from 0 to 1, such as [0.4,0.4,0.4,0.1], the last at most 0.5",
    ),
    "augment.color_fraction": _PART,
    "augment.gray_fraction": _CHANCE,
    "augment.shift": _NOT_NEGATIVE,
    "augment.noise": _NOT_NEGATIVE,
    "augment.neighbor_noise": _NOT_NEGATIVE,
    "pairs.count": _POSITIVE,
    "pairs.extra_unlinked": _NOT_NEGATIVE,
    "pairs.flip_fraction": _SHARE,
    "pairs.validation_fraction": _SHARE,
    "pairs.examples_per_pair": _POSITIVE,
    "clusters.count": (lambda value: value >= 2, "at least 2"),
    "clusters.tail_fraction": _PART,
    "clusters.method": (METHODS.__contains__, f"one of {listing(METHODS)}"),
    "pretrain.steps": _NOT_NEGATIVE,
    "pretrain.layerwise_steps": _NOT_NEGATIVE,
    "pretrain.corruption": _SHARE,
    "model.embedding_dim": _POSITIVE,
    "model.output_scale": _POSITIVE,
    "model.input_size": _POSITIVE,
    "faces.metric": (("cosine", "euclidean").__contains__, "cosine or euclidean"),
    "ood.keep": (lambda value: 0 < value < 1, "a fraction between 0 and 1"),
    "tree.curvature": _POSITIVE,
    "tree.typical_norm": _POSITIVE,
    "tree.max_norm": _POSITIVE,
    "optimizer.learning_rate": _POSITIVE,
    "optimizer.weight_decay": _NOT_NEGATIVE,
    "optimizer.clip_norm": _POSITIVE,
    "schedule.warmup_fraction": _SHARE,
    "logging.every_steps": _POSITIVE,
    "logging.validate_every_epochs": _POSITIVE,
    "checkpoint.every_seconds": _NOT_NEGATIVE,
    "checkpoint.every_steps": _POSITIVE,
    "checkpoint.keep": _POSITIVE,
}


def resolve(config: ConfigDict | Mapping[str, Any]) -> Settings:
    """Checks a config, gives each value its option's type, and fills in the defaults."""
    if not isinstance(config, ConfigDict | Mapping):
        raise UserError(
            f'Expected a config, such as get_config("distarc:digits"), but got {config!r}.'
        )
    given = aliases.current(flatten(config))
    options = options_for(given)
    for name in given:
        if name not in options:
            raise UserError(_why_unknown(name, given, options))
    settings = {
        name: values.coerce(name, given[name], option.kind) if name in given else option.default
        for name, option in options.items()
    }
    for name, (holds, wanted) in _LIMITS.items():
        require(settings[name] is None or holds(settings[name]), name, settings[name], wanted)
    return settings


def override(settings: Settings, overrides: Mapping[str, Any]) -> Settings:
    """Applies overrides. Naming another component first resets that component's options."""
    overrides = aliases.current(overrides)
    kept = settings | {CHANGED_DEFAULTS: still_defaults(settings[CHANGED_DEFAULTS], overrides)}
    for section in COMPONENTS:
        name = f"{section}.name"
        if overrides.get(name, settings[name]) != settings[name]:
            for option in own_options(settings, section):
                del kept[f"{section}.{option}"]
    changed = resolve({**kept, **overrides})
    if "min_steps" in overrides and changed["min_steps"] and changed["epochs"]:
        raise UserError("min_steps has no effect while epochs is set. Set epochs to none.")
    return changed


def still_defaults(changes: Iterable[str], overridden: Container[str]) -> tuple[str, ...]:
    """Those of a recipe's changed defaults that the user has not set."""
    return tuple(change for change in changes if change.partition(":")[0] not in overridden)


def options_for(given: Mapping[str, Any]) -> dict[str, Option]:
    """Every option that applies to the components named in `given`."""
    options = dict(shared_options())
    for section in COMPONENTS:
        name = str(given.get(f"{section}.name", options[f"{section}.name"].default))
        for parameter, option in component_options(section, name).items():
            options[f"{section}.{parameter}"] = option
    return options


@functools.cache
def shared_options() -> Mapping[str, Option]:
    config = base.get_config()
    options = {}
    for name, default in flatten(config).items():
        section, _, field = name.rpartition(".")
        kind = (config[section] if section else config).get_type(field)
        if kind is tuple:
            kind = tuple[float, ...] if name == "augment.color" else tuple[str, ...]
        options[name] = Option(default, kind | None if default is None else kind)
    return options


def component_options(section: str, name: str) -> dict[str, Option]:
    if section == "loss":
        loss = registry.find(name)
        parameters = values.parameters(loss)[registry.fixed_arguments(loss) :]
    else:
        parameters = values.parameters(component(section, name))
    return values.as_options(parameters)


def component(section: str, name: str) -> Callable[..., Any]:
    table = COMPONENTS[section]
    if name not in table:
        raise UserError(f'{section}.name is "{name}", which is unknown. {suggest(name, table)}')
    return table[name]


def own_options(settings: Settings, section: str) -> dict[str, Any]:
    """The keyword arguments for the component that a section names."""
    return {
        name.removeprefix(f"{section}."): value
        for name, value in settings.items()
        if name.startswith(f"{section}.") and name not in shared_options()
    }


def chosen(settings: Settings, section: str) -> Callable[..., Any]:
    """The component that a section names, with its options bound."""
    named = component(section, settings[f"{section}.name"])
    return functools.partial(named, **own_options(settings, section))


def refuse_unless_default(settings: Settings, names: Iterable[str], reason: str) -> None:
    for name in names:
        if settings[name] != shared_options()[name].default:
            raise UserError(f"{name} has no effect, since {reason}")


def flatten(config: ConfigDict | Mapping[str, Any], prefix: str = "") -> Settings:
    flat: Settings = {}
    for name, value in config.items():
        if isinstance(value, ConfigDict | Mapping):
            flat |= flatten(value, f"{prefix}{name}.")
        else:
            flat[f"{prefix}{name}"] = values.frozen(value)
    return flat


def nest(settings: Settings) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for name, value in settings.items():
        section, _, field = name.rpartition(".")
        (nested.setdefault(section, {}) if section else nested)[field] = value
    return nested


def _why_unknown(name: str, given: Settings, options: Mapping[str, Option]) -> str:
    section, _, field = name.rpartition(".")
    siblings = [option for option in options if option.startswith(f"{section}.")]
    owners = [c for c in COMPONENTS.get(section, ()) if field in component_options(section, c)]
    if owners:
        named = given.get(f"{section}.name", options[f"{section}.name"].default)
        return (
            f'{name} has no effect when {section}.name is "{named}"; it belongs to '
            f"{listing(owners)}. Remove it. The options here are: {listing(siblings)}."
        )
    same_field = [option for option in options if option.endswith(f".{field}")]
    if same_field:
        return f'There is no option {name}. Did you mean "{same_field[0]}"?'
    children = [option for option in options if option.startswith(f"{name}.")]
    return f"There is no option {name}. {suggest(name, children or siblings or options)}"
