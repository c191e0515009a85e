"""Takes chosen layers out of training."""

import fnmatch
from collections.abc import Sequence

from flax import nnx

from hyperspace_jax.errors import UserError, suggest


class Frozen(nnx.Variable):
    """A former parameter, which has no gradient or optimiser state."""


def freeze(backbone: nnx.Module, patterns: Sequence[str]) -> None:
    owned = {
        path: _lineage(path)
        for path, part in nnx.iter_graph(backbone)
        if isinstance(part, nnx.Param)
    }
    for pattern in patterns:
        if not (
            chosen := [path for path, names in owned.items() if fnmatch.filter(names, pattern)]
        ):
            known = dict.fromkeys(
                name for names in owned.values() for name in names[:-1][:2] or names
            )
            by_depth = sorted(known, key=lambda name: name.count("."))
            raise UserError(
                f'model.frozen: the model has no layer "{pattern}". {suggest(pattern, by_depth)}'
            )
        holders = dict(nnx.iter_graph(backbone))
        for *way, name in chosen:
            holder, fixed = holders[tuple(way)], Frozen(holders[*way, name].get_value())
            if isinstance(holder, dict | list):  # As in a Linen module.
                holder[name] = fixed  # type: ignore[call-overload]
            else:
                setattr(holder, str(name), fixed)


def _lineage(path: tuple[object, ...]) -> list[str]:
    return [".".join(map(str, path[:end])) for end in range(1, len(path) + 1)]
