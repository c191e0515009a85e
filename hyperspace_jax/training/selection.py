"""The validation metric by which a checkpoint, a stopping step or a tuning trial is chosen."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple, Self

from hyperspace_jax.errors import require

VALIDATION = "val/"
_BETTER_WHEN_LOW = re.compile(
    r"^(?!(val/)?accuracy)(.*[/_])?(ece|errors?|delta_rel|loss(es)?|fpr95)(?![a-z])"
)


class Criterion(NamedTuple):
    metric: str
    sign: int

    @classmethod
    def of(cls, spec: str, option: str = "selection.metric") -> Self:
        """Reads a metric's name, which `min:` or `max:` may lead."""
        criterion = cls.of_any_split(spec)
        holds = criterion.metric.startswith(VALIDATION)
        require(holds, option, spec, "a val/ metric: test data steers nothing")
        return criterion

    @classmethod
    def of_any_split(cls, spec: str) -> Self:
        way, metric = re.findall(r"^(min:|max:|)(.*)", str(spec))[0]
        is_low = way == "min:" or (not way and _BETTER_WHEN_LOW.search(metric))
        return cls(metric, -1 if is_low else 1)

    def merit(self, record: Mapping[str, float]) -> float | None:
        """Higher is better. None if the record lacks the metric, or if that is NaN."""
        value = record.get(self.metric, math.nan)
        return None if math.isnan(value) else self.sign * value

    def best(self, records: Iterable[Mapping[str, float]]) -> Mapping[str, float] | None:
        """The first of the best."""
        known = (record for record in records if self.merit(record) is not None)
        return max(known, key=lambda record: self.merit(record) or 0, default=None)


def of_validation(results: Mapping[str, float]) -> dict[str, float]:
    """Under their plain names. Test examples steer nothing."""
    own = (name for name in results if name.startswith(VALIDATION))
    return {name.removeprefix(VALIDATION): results[name] for name in own}


def fitted_value(name: str, results: Mapping[str, float] | None) -> float | None:
    """A fitted value such as the temperature, from the test results or else validation's."""
    return (results or {}).get(name, (results or {}).get(VALIDATION + name))
