"""The one table of released names that have newer ones. They keep working, but are not taught.

Stored files keep the released names for good.
"""

from collections.abc import Mapping
from typing import Any

OPTIONS = {
    "data.unfamiliar_classes": "data.ood_classes",
    "augment.color_share": "augment.color_fraction",
    "augment.gray_share": "augment.gray_fraction",
    "head.sample_share": "head.sample_fraction",
    "clusters.tail_share": "clusters.tail_fraction",
    "pairs.rows_per_pair": "pairs.examples_per_pair",
}
ARRAYS = {  # In checkpoints.
    "variables.encoder.deviation": "variables.encoder.std",
    "variables.encoder.intake.mean": "variables.encoder.preprocessing.mean",
    "variables.encoder.intake.deviation": "variables.encoder.preprocessing.std",
}


def current(named: Mapping[str, Any], table: Mapping[str, str] = OPTIONS) -> dict[str, Any]:
    """Under today's names. A released name wins, since today's may only hold a default."""
    kept = {name: value for name, value in named.items() if name not in table}
    return kept | {table[name]: value for name, value in named.items() if name in table}


def stored(named: Mapping[str, Any], table: Mapping[str, str] = OPTIONS) -> dict[str, Any]:
    released = {new: old for old, new in table.items()}
    return {released.get(name, name): value for name, value in named.items()}
