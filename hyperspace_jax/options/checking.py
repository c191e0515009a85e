"""Checks a user's config, and gives its values the types of `table.py`."""

from collections.abc import Container, Iterable, Iterator, Mapping
from typing import Any

from ml_collections import ConfigDict

from hyperspace_jax.errors import UserError, listing, suggest
from hyperspace_jax.objectives.regularizers import REGULARIZERS
from hyperspace_jax.options.table import DEFAULTS, PARTS, SECTIONS, Flat, Options
from hyperspace_jax.registry import values
from hyperspace_jax.registry.values import Option

INHERITED = "_inherited"  # On a config's section: the fields that still have a recipe's value.
_OF_A_REGULARIZER = "regularizers."
_NAMING_CODE = (
    *(f".{section}.name" for section in PARTS),
    *(".ood.detectors", ".evaluation.extra", ".regularizers"),
)


def check(config: ConfigDict | Mapping[str, Any]) -> Options:
    """Gives each value its option's type, and fills in the defaults."""
    if not isinstance(config, ConfigDict | Mapping):
        raise UserError(
            f'Expected a config, such as get_config("distarc:digits"), but got {config!r}.'
        )
    sections = ((name, part) for name, part in config.items() if isinstance(part, ConfigDict))
    inherited = (f"{n}.{field}" for n, part in sections for field in vars(part).get(INHERITED, ()))
    return _resolved(values.flatten(config), frozenset(inherited))


def override(options: Options, overrides: Mapping[str, Any]) -> Options:
    """Applies overrides. Naming another part first resets that part's options."""
    kept = options.flat
    for section in PARTS:
        name = f"{section}.name"
        if overrides.get(name, kept[name]) != kept[name]:
            kept = {n: v for n, v in kept.items() if n in DEFAULTS or n.split(".")[0] != section}
    changed = _resolved({**kept, **overrides}, options.inherited - {*overrides})
    if "min_steps" in overrides and changed.min_steps and changed.epochs is not None:
        raise UserError("min_steps has no effect while epochs is set. Set epochs to none.")
    return changed


def with_regularizers(options: Options) -> Flat:
    """The flat options, and each regulariser's as `regularizers.NAME.OPTION`."""
    chosen = map(REGULARIZERS.choose, options.regularizers)
    return options.flat | {
        f"{_OF_A_REGULARIZER}{term.name}.{field}": value
        for term in chosen
        for field, value in term.options
    }


def leaves(content: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Every value, under the dotted keys that lead to it. Each starts with a dot."""
    if isinstance(content, Mapping):
        for key, part in content.items():
            yield from leaves(part, f"{name}.{key}")
    elif isinstance(content, list | tuple):
        for part in content:
            yield from leaves(part, name)
    else:
        yield name, content


def names_code(name: str, value: Any) -> bool:
    """Whether checking this one of the `leaves` would import a module."""
    return name.endswith(_NAMING_CODE) and ":" in str(value)


def refuse_stored_code(content: Any, source: object, typed: Container[str]) -> None:
    """A folder never decides what is imported. The options that are `typed` replace its own."""
    for name, value in leaves(content):
        if names_code(name, value) and name[1:] not in typed:
            option = next(end[1:] for end in _NAMING_CODE if name.endswith(end))
            raise UserError(
                f'{source} names the code "{value}", and a stored file never runs any. Name it '
                f"yourself, with --config.{option}, or repeat the original command."
            )


def _resolved(given: Mapping[str, Any], inherited: frozenset[str]) -> Options:
    of_terms = {name: value for name, value in given.items() if name.startswith(_OF_A_REGULARIZER)}
    options = options_for(given)
    for name in given:
        if name not in options and name not in of_terms:
            raise UserError(_why_unknown(name, given, options))
    flat = {
        name: values.coerce(name, given[name], option.kind) if name in given else option.default
        for name, option in options.items()
    }
    for name, value in of_terms.items():
        flat["regularizers"] = _with_option(flat["regularizers"], name, value)
    return Options.of(flat, inherited=inherited)


def _with_option(specs: Iterable[str], name: str, value: Any) -> tuple[str, ...]:
    """The specs, with `regularizers.NAME.OPTION` written into that of NAME."""
    term, _, field = name.removeprefix(_OF_A_REGULARIZER).rpartition(".")
    parsed = [REGULARIZERS.parse(spec) for spec in specs]
    if (count := sum(own == term for own, _ in parsed)) != 1:
        fault = f'names "{term}" {count} times' if count else f'lacks "{term or field}"'
        raise UserError(
            f"{name} has no effect, since regularizers {fault}. List a regulariser there once, and "
            "set its options as regularizers.NAME.OPTION."
        )
    typed = dict(REGULARIZERS.choose(term, {field: value}).options)[field]

    def written(own: str, given: dict[str, str]) -> str:
        given = given | {field: values.as_flag(typed)}
        return f"{own}({','.join(f'{option}={text}' for option, text in given.items())})"

    return tuple(
        written(own, given) if own == term else spec
        for spec, (own, given) in zip(specs, parsed, strict=True)
    )


def options_for(given: Mapping[str, Any]) -> dict[str, Option]:
    """Every option that applies to the parts named in `given`."""
    options = {}
    for name, default in DEFAULTS.items():
        section, _, field = name.rpartition(".")
        options[name] = Option(default, SECTIONS.get(section, Options).__annotations__[field])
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


def _why_unknown(name: str, given: Mapping[str, Any], options: Mapping[str, Option]) -> str:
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
