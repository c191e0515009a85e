"""Lets a run go on with the values that its recipe had in the release that started it.

A recipe lists each change in `checkpoint.changed_defaults`, as "NAME: OLD -> NEW". An override of
that option takes it off the list, so a value that the user gave is never replaced.
"""

import re
import warnings
from collections.abc import Iterator
from typing import Any

from hyperspace_jax.distributed import hosts
from hyperspace_jax.errors import require
from hyperspace_jax.options import checking
from hyperspace_jax.options.table import Config
from hyperspace_jax.registry import values
from hyperspace_jax.runs.folder import RunFolder


def former_values(settings: checking.Settings, folder: RunFolder) -> checking.Settings:
    """The old values that the folder's run has, where `settings` has the new ones."""
    changes = list(_changes(settings))
    if not changes or not folder.manifest_path.exists():
        return {}
    stored, known = folder.manifest().config.flat(), checking.options_for(settings)
    # A run that is older than an option has it at its default.
    return {name: old for name, old in changes if stored.get(name, known[name].default) == old}


def reverted(settings: checking.Settings, former: checking.Settings) -> checking.Settings:
    """With those of the former values that the user has not overridden."""
    kept = {name: old for name, old in _changes(settings) if (name, old) in former.items()}
    return checking.override(settings, kept) if kept else settings


def as_started(settings: checking.Settings, folder: RunFolder) -> Config:
    announce(former := former_values(settings, folder), folder.path)
    return Config.of(reverted(settings, former))


def announce(former: checking.Settings, folder: object) -> None:
    if former and hosts.is_writer():
        listed = ", ".join(f"{name}={value}" for name, value in former.items())
        warnings.warn(
            f"{folder} keeps {listed}, with which it was started. The recipe has changed since. "
            "For today's recipe, choose a new workdir.",
            stacklevel=3,
        )


def _changes(settings: checking.Settings) -> Iterator[tuple[str, Any]]:
    for change in settings[checking.CHANGED_DEFAULTS]:
        parts, known = re.fullmatch(r"(\S+): (.+) -> (.+)", change), checking.options_for(settings)
        require(bool(parts), checking.CHANGED_DEFAULTS, change, '"NAME: OLD -> NEW"')
        if parts and (option := known.get(name := parts[1])):
            old, new = (values.coerce(name, text, option.kind) for text in parts.groups()[1:])
            if settings[name] == new:
                yield name, old
