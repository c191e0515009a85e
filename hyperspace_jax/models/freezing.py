"""Takes chosen layers out of training."""

import fnmatch
import operator
from collections.abc import Iterable, Sequence
from typing import Any

from flax import nnx

from hyperspace_jax.errors import UserError, suggest


class Frozen(nnx.Variable):
    """A former parameter, which has no gradient or optimiser state."""


def freeze(backbone: nnx.Module, patterns: Sequence[str]) -> None:
    """A weight that several layers share is frozen in all, if any of them is named."""
    places = [
        (_lineage((*path, name)), holder, name, member)
        for path, holder in nnx.iter_graph(backbone)
        for name, member in _members(holder)
        if isinstance(member, nnx.Param)
    ]
    frozen: dict[int, Frozen] = {}
    for pattern in patterns:
        if not (
            chosen := [weight for names, *_, weight in places if fnmatch.filter(names, pattern)]
        ):
            known = dict.fromkeys(name for names, *_ in places for name in names[:-1][:2] or names)
            by_depth = sorted(known, key=lambda name: name.count("."))
            raise UserError(
                f'model.frozen: the model has no layer "{pattern}". {suggest(pattern, by_depth)}'
            )
        frozen |= {id(weight): Frozen(weight.get_value()) for weight in chosen}
    for _, holder, name, weight in places:
        if id(weight) in frozen:
            assign: Any = setattr if isinstance(holder, nnx.Module) else operator.setitem
            assign(holder, name, frozen[id(weight)])


def _members(holder: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(holder, nnx.Module):
        return vars(holder).items()
    if isinstance(holder, dict):  # As in a Linen module.
        return holder.items()
    return enumerate(holder) if isinstance(holder, list) else ()


def _lineage(path: tuple[object, ...]) -> list[str]:
    return [".".join(map(str, path[:end])) for end in range(1, len(path) + 1)]
