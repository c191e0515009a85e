"""The errors that users see, and help with wording them."""

import difflib
import importlib
import re
from collections.abc import Iterable
from types import ModuleType

_TABLE_FLAGS = "--(label-column|id-column|input-column|ignore-columns|empty-cells)"


class UserError(ValueError):
    """Bad input. The message says where it is, what was found and what to do."""

    def __init__(self, *details: object) -> None:
        super().__init__(*details)
        # A traceback shows notes, and the command line does not.
        for flag in dict.fromkeys(re.findall(_TABLE_FLAGS, str(self))):
            name = flag.replace("-", "_")
            self.add_note(f"In Python, --{flag} is data.{name} in a config, or else {name}=.")


class DivergenceError(RuntimeError):
    """Training stopped because the loss, a gradient or a weight was no longer finite."""


class FailedRunsError(RuntimeError):
    """A sweep has written its tables, but some of their runs failed."""


def listing(names: Iterable[object], limit: int = 12) -> str:
    """Joins names for a message, cutting a long list short."""
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - limit} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + rest


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest spelling of `word`, or else all the choices."""
    by_spelling = {choice.casefold(): choice for choice in choices}
    if nearest := difflib.get_close_matches(word.casefold(), by_spelling, n=1, cutoff=0.7):
        return f'Did you mean "{by_spelling[nearest[0]]}"?'
    return f"Choose from: {listing(by_spelling.values())}."


def require(holds: bool, option: str, value: object, wanted: str) -> None:
    """Refuses an option's value unless `holds`."""
    if not holds:
        raise UserError(f"{option} is {value!r}, but must be {wanted}.")


def extra(module: str, name: str, purpose: str) -> ModuleType:
    """Imports a module that comes with the extra of this name."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UserError(
            f'{purpose} needs {module}. Install the "{name}" extra (in a clone: pip install '
            f'".[{name}]").'
        ) from error
