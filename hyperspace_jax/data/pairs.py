"""Checked pairs of training examples."""

import dataclasses
import hashlib
import json
from typing import Self

import numpy as np


@dataclasses.dataclass(frozen=True)
class Pairs:
    rows: np.ndarray  # [pairs, 2], positions among the training examples.
    linked: np.ndarray  # [pairs], bool.

    @classmethod
    def from_table(cls, table: np.ndarray) -> Self:
        return cls(table[:, :2].astype(np.int64), table[:, 2].astype(bool))

    def table(self) -> np.ndarray:
        """`[pairs, 3]`: first, second, linked."""
        return np.column_stack([self.rows, self.linked]).astype(np.int64)

    def __len__(self) -> int:
        return len(self.linked)

    def take(self, chosen: np.ndarray) -> "Pairs":
        return Pairs(self.rows[chosen], self.linked[chosen])

    @property
    def has_both_kinds(self) -> bool:
        return bool(self.linked.any() and not self.linked.all())


@dataclasses.dataclass(frozen=True)
class Constraints:
    """A run's pairs, and what was noticed while reading them."""

    train: Pairs
    held_out: Pairs
    counts: dict[str, int] = dataclasses.field(default_factory=dict)
    contradictions: tuple[dict[str, object], ...] = ()  # Rows of a table.
    are_given: bool = False  # Or else they were drawn from labels.

    def fingerprint(self, ids: np.ndarray | None) -> str:
        """Hashes the pairs and the examples' ids, since the run's tables repeat those."""
        parts = [self.train.table().tobytes(), self.held_out.table().tobytes()]
        parts += [] if ids is None else [json.dumps(ids.astype(str).tolist()).encode()]
        return hashlib.sha256(b"|".join(parts)).hexdigest()
