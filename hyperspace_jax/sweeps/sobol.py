"""Trials drawn from ranges. The sequence is seeded, so the jobs of an array draw the same."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from scipy.stats import qmc

from hyperspace_jax.errors import UserError

_NUMBER = r"[-+]?(?:\d+(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?"
_RANGE = re.compile(rf"(log:)?\s*({_NUMBER})\s*\.\.\s*({_NUMBER})")


def is_range(value: Any) -> bool:
    return isinstance(value, str) and bool(_RANGE.fullmatch(value.strip()))


def drawn(axes: Mapping[str, Sequence[Any]], count: int) -> list[dict[str, Any]]:
    """Each axis lists values or ranges. More trials start with the same. Repeats are dropped."""
    sequence = qmc.Sobol(len(axes), seed=0).random_base2(math.ceil(math.log2(count)))
    trials: list[dict[str, Any]] = []
    for point in sequence[:count].tolist():
        trial = {
            name: _at(name, axes[name], at) for name, at in zip(sorted(axes), point, strict=True)
        }
        trials += [trial] * (trial not in trials)
    return trials


def _at(name: str, values: Sequence[Any], fraction: float) -> Any:
    place, fraction = divmod(fraction * len(values), 1)
    value = values[int(place)]
    if not (found := isinstance(value, str) and _RANGE.fullmatch(value.strip())):
        return value
    is_log, low, high = bool(found[1]), float(found[2]), float(found[3])
    if low >= high or (is_log and low <= 0):
        raise UserError(
            f"tune: {name} is {value}. Put the lower end first, and above 0 after log:."
        )
    is_whole = all(end.lstrip("+-").isdecimal() for end in found.groups()[1:])
    high += is_whole
    number = low * (high / low) ** fraction if is_log else low + fraction * (high - low)
    return math.floor(number) if is_whole else float(f"{number:.3g}")  # It names a folder.
