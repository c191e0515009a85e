"""The limits of the losses' options, which functions and runs both hold to. Internal."""

import functools
import math
import numbers
import typing
from collections.abc import Callable
from typing import Annotated, Any, ParamSpec, TypeVar

import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from hyperspace_jax.distributed.meshes import on_any_mesh
from hyperspace_jax.errors import require
from hyperspace_jax.registry.limits import Limit

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# pytorch-metric-learning has its margins in degrees.
_DEGREES = "For degrees, use math.radians"
Angle = Annotated[float, Limit(lambda m: 0 <= m < math.pi, f"in radians, below π. {_DEGREES}")]
AcuteAngle = Annotated[
    float, Limit(lambda m: 0 <= m <= math.pi / 2, f"in radians, from 0 to π/2. {_DEGREES}")
]
CosineMargin = Annotated[float, Limit(lambda m: 0 <= m < 2, "a difference of cosines, below 2")]
AtLeastOne = Annotated[float, Limit(lambda value: value >= 1, "at least 1")]


def with_checks(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Has a loss or a miner refuse a number outside its annotated limit, and work on any mesh."""

    @functools.cache
    def limits() -> dict[str, Limit]:
        hints = typing.get_type_hints(function, include_extras=True).items()
        kinds = ((name, kind) for name, hint in hints for kind in (hint, *typing.get_args(hint)))
        return {name: kind.__metadata__[0] for name, kind in kinds if hasattr(kind, "__metadata__")}

    @functools.wraps(function)
    def checked(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        for name, value in options.items():
            if isinstance(value, numbers.Real | np.number) and (limit := limits().get(name)):
                require(limit.holds(value), name, value, limit.wanted)
        if isinstance(c := options.get("c"), numbers.Real):
            require(float(c) > 0, "c", c, "above 0")
        return function(*arguments, **options)

    return on_any_mesh(checked)


def require_base(base: Any, metric: str, option: str = "base") -> None:
    """Off the sphere every similarity is negative, so at 0 and above no negative would count."""
    wanted = f"below 0 with the metric {metric}: minus the distance that is to part the classes"
    holds = metric == "sphere" or not isinstance(base, float | int) or base < 0
    require(holds, option, base, wanted)


def require_margins(positive: Any, negative: Any, section: str = "") -> None:
    holds = (
        not all(isinstance(m, float | int) for m in (positive, negative)) or positive <= negative
    )
    require(holds, f"{section}positive_margin", positive, f"at most {section}negative_margin")


def at_most(margin: ArrayLike, most: float) -> Any:
    """A traced margin cannot be refused, so one in other units gives NaN."""
    is_number = isinstance(margin, numbers.Real)
    return margin if is_number else jnp.where(jnp.abs(margin) <= most, margin, jnp.nan)
