"""The validation metric by which a checkpoint or a tuning trial is chosen."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

VALIDATION = "val/"
_BETTER_WHEN_LOW = re.compile(r"/ece|_error|/delta_rel|/loss")


class Criterion(NamedTuple):
    metric: str

    def merit(self, record: Mapping[str, float]) -> float | None:
        """Higher is better. None if the record lacks the metric."""
        sign = -1 if _BETTER_WHEN_LOW.search(self.metric) else 1
        return sign * record[self.metric] if self.metric in record else None

    def best(self, records: Iterable[Mapping[str, float]]) -> Mapping[str, float] | None:
        """The first of the best."""
        known = (record for record in records if self.metric in record)
        return max(known, key=lambda record: self.merit(record) or 0, default=None)


def of_validation(results: Mapping[str, float]) -> dict[str, float]:
    """Under their plain names. Test examples steer nothing."""
    own = (name for name in results if name.startswith(VALIDATION))
    return {name.removeprefix(VALIDATION): results[name] for name in own}


def fitted_value(name: str, results: Mapping[str, float] | None) -> float | None:
    """Such as the temperature, which a run with no test split reports as validation's."""
    return (results or {}).get(name, (results or {}).get(VALIDATION + name))
