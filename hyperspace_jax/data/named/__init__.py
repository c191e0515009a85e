"""The data sets that our notebooks and tables use. Each is made on first use, and then kept."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hyperspace_jax.data import arrays, cache, hub
from hyperspace_jax.data.named.catalog import NOT_MADE, SETS, NamedSet
from hyperspace_jax.errors import UserError, suggest
from hyperspace_jax.io import files, locks

PREFIX = "named:"


def folder() -> Path:
    return files.any_path(os.environ.get("HYPERSPACE_DATA_DIR") or cache.folder() / "data")


def find(name: str) -> NamedSet:
    if name not in SETS:
        raise UserError(f'There is no named data set "{name}". {suggest(name, SETS)}')
    return SETS[name]


def path_of(name: str) -> Path:
    """The set's file or folder, which is made if it is absent."""
    if name in NOT_MADE:
        if not (path := folder() / f"{name}.npz").exists():
            raise UserError(f"{path} is absent, and no command can make it: {NOT_MADE[name]}.")
        return path
    path = folder() / find(name).file
    if not path.exists():
        _announce(name)
        try:
            _make(name)
        except UserError as error:
            raise hub.UnavailableError(
                f"{name} could not be made: {error} Or run `hyperspace data {name}` on another "
                f"machine, and copy the result to {path}."
            ) from error
    return path


def as_documented(given: Mapping[str, Any]) -> dict[str, Any]:
    """Parts a table's splits. CLINC150 keeps only the test split's requests out of scope."""
    parted = {n.replace("oos_test", "out_of_scope"): x for n, x in arrays.by_split(given).items()}
    return {name: part for name, part in parted.items() if "_oos_" not in name}


def _lacking(name: str) -> list[str]:
    """This set and those that it is made from, as far as they are absent."""
    if (folder() / SETS[name].file).exists():
        return []
    return [*dict.fromkeys(n for needed in SETS[name].needs for n in _lacking(needed)), name]


def _announce(name: str) -> None:
    lines = [f"  {SETS[n].source} ({SETS[n].licence})" for n in _lacking(name) if SETS[n].source]
    print(
        f"Making {name} in {folder()}.{' This fetches:' * bool(lines)}",
        *lines,
        sep="\n",
        file=sys.stderr,
    )


def _make(name: str) -> None:
    from hyperspace_jax.data.named import making  # It imports the models, which import this.

    files.make_folder(folder())
    for each in _lacking(name):
        path = folder() / SETS[each].file
        notice = f"Waiting for another process, which is making a data set in {folder()}."
        with locks.awaited(folder(), unless=path.exists, notice=notice):
            if not path.exists():
                needs = (folder() / SETS[needed].file for needed in SETS[each].needs)
                getattr(making, SETS[each].maker)(path, SETS[each].source, *needs)
