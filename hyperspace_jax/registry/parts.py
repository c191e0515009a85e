"""The one kind of table from names to parts, such as losses, models or detectors."""

import dataclasses
import functools
import importlib
import inspect
import re
from collections.abc import Container, Mapping
from typing import Any, TypeVar

from hyperspace_jax.errors import UserError, listing, suggest
from hyperspace_jax.registry import values

Part = TypeVar("Part")


@dataclasses.dataclass(frozen=True)
class Choice:
    """A part with its options, to be called with the arguments of its kind."""

    name: str
    part: Any
    options: tuple[tuple[str, Any], ...] = ()
    is_users: bool = False  # Ours are known by name and options, and a user's by what it computes.

    def __call__(self, *arguments: Any, **more: Any) -> Any:
        return self.part(*arguments, **dict(self.options), **more)


@dataclasses.dataclass(eq=False)
class Registry:
    """A user's name wins over a built-in one, so a release that adds a part breaks no program."""

    kind: str  # As in `register_KIND`.
    built_in: Mapping[str, Any]
    arguments: int  # The leading parameters, which the library supplies. The rest are options.
    expected: str  # What a part must be, for messages.
    reserved: tuple[str, ...] = ("name",)  # No option may be called so.
    name_pattern: str = r"[\w.:-]+"
    users: dict[str, Any] = dataclasses.field(default_factory=dict)

    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.built_in, *self.users]))

    def register(self, name: str, part: Part) -> Part:
        if not isinstance(name, str) or not re.fullmatch(self.name_pattern, name):
            raise UserError(f'Give a plain name first, as in register_{self.kind}("mine", mine).')
        self.check(name, part)
        self.users[name] = part
        return part

    def check(self, name: str, part: Any, bound: Container[str] = ()) -> None:
        """Refuses a part of the wrong form. The parameters in `bound` need no default."""
        if (parameters := self.parameters(part)) is None:
            raise UserError(f'The {self.kind} "{name}" must be {self.expected}.')
        for option in parameters:
            if option.name in self.reserved:
                raise UserError(
                    f'The {self.kind} "{name}" has the option "{option.name}". Give it a name '
                    f"other than {listing(self.reserved)}."
                )
            if option.default is option.empty and option.name not in bound:
                raise UserError(
                    f'The {self.kind} "{name}" has no default for "{option.name}". Give it one. It '
                    f"must be {self.expected}, and any further parameters are its options."
                )

    def parameters(self, part: Any) -> list[inspect.Parameter] | None:
        """The parameters that are the part's options, or None if it is not of this kind."""
        return values.parameters_after(part, self.arguments)

    def known(self, name: str) -> Any:
        """The part of this name, or None. It never imports anything."""
        return self.users.get(name) or self.built_in.get(name)

    def find(self, name: str) -> Any:
        """A `module:attribute` is imported, so pass only names that a user typed."""
        return self.known(name) or self.register(name, self.imported(name))

    def options(self, name: str) -> dict[str, values.Option]:
        return self.options_of(self.find(name))

    def options_of(self, part: Any) -> dict[str, values.Option]:
        return values.as_options(self.parameters(part) or ())

    def choose(self, spec: str, options: Mapping[str, Any] | None = None) -> Choice:
        """Reads `name` or `name(option=value, ...)`, and fills in the other options."""
        name, given = self.parse(str(spec))
        known = self.options(name)
        chosen = {option: default for option, (default, _) in known.items()}
        for option, value in {**given, **(options or {})}.items():
            if option not in known:
                raise UserError(f'{name} has no option "{option}". {suggest(option, known)}')
            chosen[option] = values.coerce(f"For {name}, {option}", value, known[option].kind)
        return Choice(name, self.find(name), tuple(chosen.items()), self.is_users(name))

    def take(self, given: Any) -> Choice:
        """Chooses by a spec, or takes a part that is not registered. A `partial` sets options."""
        if isinstance(given, Choice | str):
            return given if isinstance(given, Choice) else self.choose(given)
        inner = given.func if isinstance(given, functools.partial) else given
        name = getattr(inner, "__name__", type(inner).__name__).strip("<>")
        # What a class can do is read from its attributes, which a `partial` would hide.
        is_unwrapped = inner is not given and inspect.isclass(inner)
        part, bound = (inner, given.keywords) if is_unwrapped else (given, {})
        self.check(name, part, bound)
        defaults = {option: default for option, (default, _) in self.options_of(part).items()}
        return Choice(name, part, tuple((defaults | bound).items()), is_users=True)

    def parse(self, spec: str) -> tuple[str, dict[str, str]]:
        match = re.fullmatch(r"\s*([^()\s]+)\s*(?:\((.*)\))?\s*", spec)
        pairs = [item.partition("=") for item in values.split_list((match and match[2]) or "")]
        if not match or not all(equals for _, equals, _ in pairs):
            raise UserError(
                f'Cannot read the {self.kind} "{spec}". Write it as NAME, or "NAME(OPTION=VALUE)".'
            )
        return match[1], {option.strip(): value.strip() for option, _, value in pairs}

    def is_users(self, name: str) -> bool:
        return self.find(name) is not self.built_in.get(name)

    def imported(self, name: str) -> Any:
        module_name, _, attribute = name.partition(":")
        if not attribute.isidentifier() or not all(map(str.isidentifier, module_name.split("."))):
            raise UserError(
                f'There is no {self.kind} "{name}". {suggest(name, self.names())} For your own, '
                f"call register_{self.kind} first, or name it as module:attribute."
            )
        try:
            module = importlib.import_module(module_name)
        except ModuleNotFoundError as error:
            raise UserError(
                f'Cannot import the {self.kind} "{name}": {error}. Put the module on PYTHONPATH, '
                "or install what is missing."
            ) from error
        if not hasattr(module, attribute):
            public = [entry for entry in vars(module) if not entry.startswith("_")]
            raise UserError(f'{module_name} has no "{attribute}". {suggest(attribute, public)}')
        return getattr(module, attribute)


def described(value: Any) -> str:
    """Describes a value that a part returned, for a message."""
    if hasattr(value, "shape") and hasattr(value, "dtype"):
        return f"{value.dtype} values of shape {value.shape}"
    return "None" if value is None else f"a value of type {type(value).__name__}"
