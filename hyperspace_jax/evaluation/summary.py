"""Tables of metrics: one run's, or the mean and std over seeds."""

import math
import re
import statistics
from collections.abc import Mapping, Sequence

from scipy import stats

from hyperspace_jax.evaluation.detection import MISSING, PREFIX, parts_of
from hyperspace_jax.io import formatting

# Metrics whose names contain one of these are rates, and are shown as percentages.
_RATES = (
    "accuracy",
    "macro_f1",
    "radius_error",
    "_satisfied",
    "/tar@",
    "recall@",
    "map@r",
    "r_precision",
    "identification/",
    PREFIX,
)
_COUNTS = ("num_clusters", "clear_knee", "pairs/", "skipped_images", "left_out/", MISSING)
# Metrics that a table of several runs leaves to its CSV form, so that it fits a screen.
_DETAILS = re.compile(
    r"/(depth_\d+|leaves|spread)$|(curvature|temperature|ece)$|^val/(top5|ece)|^(train|pairs)/|^ood/.*(?<![/_]auroc)$"
    r"|^ood/.*/mean_auroc$|^(val/)?(balanced_accuracy|macro_f1)$|^left_out/val"
)
_COLUMNS = {
    "auroc": "AUROC",
    "near_auroc": "near AUROC",
    "far_auroc": "far AUROC",
    "fpr95": "FPR95 (ID positive)",
    "near_fpr95": "near FPR95",
    "far_fpr95": "far FPR95",
    "flagged": "OOD flagged",
    "accepted": "ID accepted",
}


class Results(dict[str, float]):
    """Metrics by name, which a notebook shows as a table."""

    def _repr_html_(self) -> str:
        return "".join(map(formatting.as_html, filter(None, (of_run(self), of_detectors(self)))))


def is_rate(name: str) -> bool:
    return any(word in name for word in _RATES) or bool({"ece", "map", "mrr"} & {*name.split("/")})


def show(name: str, values: Sequence[float]) -> str:
    """The mean, with the sample standard deviation if there are several values."""
    style = ".3g" if name.endswith(("curvature", "temperature")) else ".3f"
    if name.startswith(_COUNTS) or name.endswith("queries_without_match"):
        style = ".1f" if len(values) > 1 else ".0f"
    numbers = [statistics.fmean(values), *([deviation(values)] if len(values) > 1 else [])]
    text = " ± ".join(
        f"{100 * number:.2f}" if is_rate(name) else f"{number:{style}}" for number in numbers
    )
    return f"{text}%" if is_rate(name) else text


def deviation(values: Sequence[float]) -> float:
    """The sample standard deviation. NaN for one value, or if any is not finite."""
    is_defined = len(values) > 1 and all(map(math.isfinite, values))
    return statistics.stdev(values) if is_defined else math.nan


def interval(values: Sequence[float]) -> float:
    """Half the width of the mean's 95% confidence interval, by Student's t. NaN for one value."""
    if len(values) < 2:
        return math.nan
    return float(stats.t.ppf(0.975, len(values) - 1) * stats.sem(values))


def is_headline(name: str) -> bool:
    return not _DETAILS.search(name)


def of_run(results: Mapping[str, float]) -> list[dict[str, str]]:
    return [
        {"metric": name, "value": show(name, [value])}
        for name, value in results.items()
        if not name.startswith(PREFIX)
    ]


def of_detectors(results: Mapping[str, float]) -> list[dict[str, str]]:
    """A row per detector, by falling mean AUROC. Other metrics are means over the sets."""
    table: dict[str, dict[str, list[float]]] = {}
    for key, value in results.items():
        if key.startswith(PREFIX):
            detector, source, metric = parts_of(key)
            row = table.setdefault(detector, {"AUROC": []})
            for column in (_COLUMNS.get(metric), metric == "auroc" and f"on {source}"):
                if column:
                    row.setdefault(column, []).append(value)
    rows = []
    for detector in sorted(table, key=lambda name: -statistics.fmean(table[name]["AUROC"] or [0])):
        found = table[detector]
        by_set = [name for name in found if name.startswith("on ")]
        mean, near, far, *others = _COLUMNS.values()
        columns = [mean, near, far, *(by_set if len(by_set) > 1 else ()), *others]
        columns = [*by_set, others[-1]] if MISSING in results else columns
        cells = {
            name: f"{statistics.fmean(found[name]):.2%}" for name in columns if found.get(name)
        }
        if (is_unit := results.get(f"{PREFIX}{detector}/normalized")) is not None:
            cells["normalised"] = "yes" if is_unit else "no"
        rows.append({"detector": detector, **cells})
    return rows
