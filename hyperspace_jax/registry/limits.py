"""What an option's value must be, beyond its type. An option is annotated with its limit."""

from collections.abc import Callable
from typing import Annotated, Any, NamedTuple


class Limit(NamedTuple):
    holds: Callable[[Any], bool]
    wanted: str


def one_of(*choices: str) -> Limit:
    return Limit(choices.__contains__, f"{', '.join(choices[:-1])} or {choices[-1]}")


_POSITIVE = Limit(lambda value: value > 0, "above 0")
_NOT_NEGATIVE = Limit(lambda value: value >= 0, "at least 0")

Count = Annotated[int, _POSITIVE]
Whole = Annotated[int, _NOT_NEGATIVE]
Positive = Annotated[float, _POSITIVE]
NotNegative = Annotated[float, _NOT_NEGATIVE]
Fraction = Annotated[float, Limit(lambda value: 0 <= value <= 1, "from 0 to 1")]
BelowOne = Annotated[float, Limit(lambda value: 0 <= value < 1, "at least 0 and below 1")]
UpToOne = Annotated[float, Limit(lambda value: 0 < value <= 1, "above 0 and at most 1")]
Between = Annotated[float, Limit(lambda value: 0 < value < 1, "between 0 and 1")]
Seed = Annotated[int, Limit(lambda value: 0 <= value < 2**32, "from 0 to 4294967295")]
