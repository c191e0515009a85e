"""`plan.json`: what a sweep was last asked for, so that it goes on whatever its recipes become."""

import contextlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hyperspace_jax.data import sources
from hyperspace_jax.errors import UserError
from hyperspace_jax.io import files, locks
from hyperspace_jax.options import checking
from hyperspace_jax.options.table import Options
from hyperspace_jax.registry import values
from hyperspace_jax.sweeps.sweep_plan import RECIPE, Base, Study

FILE, FORMAT_VERSION = "plan.json", 1


def save(root: Path, base: Base, studies: Sequence[Study], given: Mapping[str, Any]) -> None:
    """`given` has the data, the tree and the pairs. Of those, only names are kept."""
    named = {n: str(v) for n, v in given.items() if sources.is_named(v)}
    content = files.stamp("sweep_plan", FORMAT_VERSION) | {
        "config": base.config and _stored(base.config),
        "recipes": {name: _stored(options) for name, options in base.recipes.items()},
        "overrides": base.overrides,
        "tables": [vars(study) for study in studies],
        "inputs": {
            n: str(files.any_path(v)) if files.any_path(v).exists() else v for n, v in named.items()
        },
    }
    content = json.loads(json.dumps(content, default=_plain))
    files.make_folder(root)
    if _read(root) != content:
        # A job that holds the lock writes the same.
        with contextlib.suppress(locks.InUseError), locks.held(root):
            files.write_json(root / FILE, content)


def load(
    root: Path, overrides: Mapping[str, Any]
) -> tuple[Base, list[Study], dict[str, str]] | None:
    """The plan with further overrides, and the names of its inputs. None if there is none."""
    if (content := _read(root)) is None:
        return None
    try:
        stored = [content["config"], *content["recipes"].values()]
        shared = [content["overrides"], *(each["options"] for each in stored if each)]
        checking.refuse_stored_code(shared, root / FILE, overrides)
        checking.refuse_stored_code(content["tables"], root / FILE, ())
        for name, value in checking.leaves([content["overrides"], content["tables"]]):
            if name.endswith(f".{RECIPE}") and value not in content["recipes"]:
                raise KeyError(value)  # Looking it up could run a file.
        base = Base(
            content["config"] and _options(content["config"]),
            {**content["overrides"], **overrides},
            {name: _options(each) for name, each in content["recipes"].items()},
        )
        return base, [Study(**table) for table in content["tables"]], content["inputs"]
    except (KeyError, TypeError, AttributeError) as error:
        raise UserError(
            f"{root / FILE} is damaged ({error!r}). Repeat the original command."
        ) from error


def check_available(root: Path) -> None:
    """Refuses a file of that name that is not ours."""
    _read(root)


def _read(root: Path) -> dict[str, Any] | None:
    path = root / FILE
    return files.read_stamped(path, "sweep_plan", FORMAT_VERSION) if path.exists() else None


def _stored(options: Options) -> dict[str, Any]:
    return {"options": options.flat, "inherited": sorted(options.inherited)}


def _options(stored: Mapping[str, Any]) -> Options:
    return Options.of(values.flatten(stored["options"]), inherited=frozenset(stored["inherited"]))


def _plain(value: Any) -> Any:
    """Converts a value that JSON lacks, such as a path, a range or an array."""
    if hasattr(value, "keys"):
        return dict(value.items())
    return str(value) if sources.is_named(value) else np.asarray(value).tolist()
