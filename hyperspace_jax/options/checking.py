"""The edge at which a user's config is checked, and gets the types of `table.py`."""

from collections.abc import Container, Iterable, Mapping
from typing import Any

from ml_collections import ConfigDict

from hyperspace_jax import aliases
from hyperspace_jax.errors import UserError, listing, suggest
from hyperspace_jax.options.table import DEFAULTS, PARTS, SECTIONS, Config, Settings
from hyperspace_jax.registry import values
from hyperspace_jax.registry.values import Option

CHANGED_DEFAULTS = "checkpoint.changed_defaults"


def checked(config: ConfigDict | Mapping[str, Any]) -> Config:
    return Config.of(resolve(config))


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
    return {
        name: values.coerce(name, given[name], option.kind) if name in given else option.default
        for name, option in options.items()
    }


def override(settings: Settings, overrides: Mapping[str, Any]) -> Settings:
    """Applies overrides. Naming another part first resets that part's options."""
    overrides = aliases.current(overrides)
    kept = settings | {CHANGED_DEFAULTS: still_defaults(settings[CHANGED_DEFAULTS], overrides)}
    for section in PARTS:
        name = f"{section}.name"
        if overrides.get(name, settings[name]) != settings[name]:
            kept = {n: v for n, v in kept.items() if n in DEFAULTS or n.split(".")[0] != section}
    changed = resolve({**kept, **overrides})
    if "min_steps" in overrides and changed["min_steps"] and changed["epochs"]:
        raise UserError("min_steps has no effect while epochs is set. Set epochs to none.")
    return changed


def still_defaults(changes: Iterable[str], overridden: Container[str]) -> tuple[str, ...]:
    """Those of a recipe's changed defaults that the user has not set."""
    return tuple(change for change in changes if change.partition(":")[0] not in overridden)


def options_for(given: Mapping[str, Any]) -> dict[str, Option]:
    """Every option that applies to the parts named in `given`."""
    options = {}
    for name, default in DEFAULTS.items():
        section, _, field = name.rpartition(".")
        options[name] = Option(default, SECTIONS.get(section, Config).__annotations__[field])
    for section in PARTS:
        name = str(given.get(f"{section}.name", DEFAULTS[f"{section}.name"]))
        options |= {
            f"{section}.{field}": option for field, option in own_options(section, name).items()
        }
    return options


def own_options(section: str, name: str) -> dict[str, Option]:
    own = PARTS[section].options(name)
    if taken := [field for field in own if f"{section}.{field}" in DEFAULTS]:
        raise UserError(
            f'The {PARTS[section].kind} "{name}" has the option "{taken[0]}", but '
            f"{section}.{taken[0]} is one of ours. Give that parameter another name."
        )
    return own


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
    parts = PARTS.get(section)
    if parts and (owners := [part for part in parts.names() if field in parts.options(part)]):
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
