"""The one table of released names that have newer ones. They keep working, but are not taught.

Stored files keep the released names for good.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])

OPTIONS = {
    "data.unfamiliar_classes": "data.ood_classes",
    "augment.color_share": "augment.color_fraction",
    "augment.gray_share": "augment.gray_fraction",
    "head.sample_share": "head.sample_fraction",
    "clusters.tail_share": "clusters.tail_fraction",
    "pairs.rows_per_pair": "pairs.examples_per_pair",
}
_SCORES = {"familiar": "id_scores", "unfamiliar": "ood_scores"}
KEYWORDS = {  # By function. Those of `sweep` are also a flag, and a key of sweep files.
    **dict.fromkeys(("auroc", "aupr", "fpr95", "score_histograms"), _SCORES),
    **dict.fromkeys(("sweep", "advice"), {"figures": "metrics"}),  # noqa: RUF024
    "detector_contour": {"unfamiliar": "ood_embeddings"},
    "infer_count": {"tail_share": "tail_fraction"},
}
METHODS = {"row_loss": "example_loss"}  # Of `PairObjective`.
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


def with_released_keywords(function: Function) -> Function:
    table = KEYWORDS[function.__name__]

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        return function(*arguments, **current(keywords, table))

    return cast(Function, call)
