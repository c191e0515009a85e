"""A sweep's tables and plots: means, deviations and paired tests over seeds."""

import dataclasses
import fnmatch
import glob
import itertools
import statistics
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from scipy import stats

from hyperspace_jax.errors import UserError, listing, suggest
from hyperspace_jax.evaluation import summary
from hyperspace_jax.evaluation.detection import with_means
from hyperspace_jax.io import files, formatting, outputs
from hyperspace_jax.plots import canvas, settings
from hyperspace_jax.registry.values import frozen
from hyperspace_jax.runs.folder import RunFolder
from hyperspace_jax.sweeps.sweep_plan import Study
from hyperspace_jax.training.selection import VALIDATION

Metrics = Mapping[str, float]
_LEADING = (
    "accuracy",
    "cluster_accuracy",
    "map@r",
    "val/accuracy",
    "val/pair_correlation",
    "val/map@r",
)
_MAX_PANELS = 3
RECORD, FORMAT_VERSION = "sweep.json", 1
_OUTPUTS = ("summary.md", "summary.tex", "summary.csv", "trials.csv", "plots")


class Trial(NamedTuple):
    tuned: Mapping[str, Any]
    results: Metrics | None


@dataclasses.dataclass(frozen=True)
class Group:
    """Runs that differ only in their seed."""

    labels: Mapping[str, Any]
    results: Mapping[int, Metrics]  # By seed.
    failed: Sequence[str] = ()
    chosen: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    trials: Sequence[Trial] = ()
    runs: Sequence[str] = ()
    chosen_by: str | None = None  # The validation metric that chose among the trials.

    def values(self, name: str) -> dict[int, float]:
        return {seed: run[name] for seed, run in self.results.items() if name in run}

    @property
    def rest(self) -> dict[str, Any]:
        """The labels after the first, which rows that are compared have in common."""
        return dict(list(self.labels.items())[1:])

    def cells(self) -> dict[str, Any]:
        failed = {"failed": len(self.failed)} if self.failed else {}
        lost = sum(trial.results is None for trial in self.trials)
        failed |= {"failed trials": lost} if lost else {}
        return {**self.labels, "seeds": len(self.results), **failed}


@dataclasses.dataclass(frozen=True)
class Table:
    study: Study
    groups: Sequence[Group]

    @property
    def names(self) -> list[str]:
        runs = (run for group in self.groups for run in group.results.values())
        return list(dict.fromkeys(name for run in runs for name in run))

    @property
    def shown(self) -> list[str]:
        """The metrics to show. The first is the one that is tested."""
        names, patterns = self.names, self.study.metrics or ()
        if matches := [name for p in patterns for name in fnmatch.filter(names, str(p))]:
            return list(dict.fromkeys(matches))
        ordered = sorted(filter(summary.is_headline, names), key=lambda n: n.startswith(VALIDATION))
        return list(dict.fromkeys([name for name in _LEADING if name in names][:1] + ordered))

    def p_value(self, group: Group, name: str) -> float | None:
        first = next(other for other in self.groups if other.rest == group.rest)
        ours, theirs = group.values(name), first.values(name)
        pairs = [(ours[seed], theirs[seed]) for seed in ours if seed in theirs]
        differences = [a - b for a, b in pairs]
        if not summary.deviation(differences) >= 1e-12:  # The test is undefined.
            return None
        return float(stats.ttest_1samp(differences, 0).pvalue)

    def for_reading(self) -> list[dict[str, object]]:
        rows, shown = [], self.shown
        tested = {id(g): self.p_value(g, name) for g in self.groups for name in shown[:1]}
        has_failures = any(group.failed for group in self.groups)
        for group in self.groups:
            row = group.cells() | ({"failed": len(group.failed)} if has_failures else {})
            for name in shown:
                values = list(group.values(name).values())
                row[name] = summary.show(name, values) if values else ""
                if name == shown[0] and any(p is not None for p in tested.values()):
                    row["p"] = "" if (p := tested[id(group)]) is None else f"{p:.2g}"
            rows.append(row | ({"chosen": _described(group.chosen)} if group.chosen else {}))
        return rows

    def for_computing(self) -> list[dict[str, Any]]:
        rows = []
        for group in self.groups:
            row = group.cells() | {f"chosen/{name}": v for name, v in group.chosen.items()}
            row |= {"chosen_by": group.chosen_by} if group.chosen_by else {}
            for name in self.names:
                if values := list(group.values(name).values()):
                    row[name] = statistics.fmean(values)
                if len(values) > 1:
                    row[f"{name}/std"] = summary.deviation(values)
                if (p := self.p_value(group, name)) is not None:
                    row[f"{name}/p"] = p
            rows.append(row)
        return rows


def for_computing(tables: Sequence[Table]) -> list[dict[str, Any]]:
    return [_origin(t, tables) | row for t in tables for row in t.for_computing()]


def as_text(tables: Sequence[Table]) -> str:
    return _joined(tables, formatting.as_text, "{}\n\n") + _note(tables)


def stored(root: Path) -> dict[str, Any] | None:
    """The tables for reading, and the names of their `runs`, if a sweep has saved them here."""
    path = root / RECORD
    return files.read_stamped(path, "sweep", FORMAT_VERSION) if path.exists() else None


def reopened(root: Path) -> list[Table]:
    """A finished sweep's tables, from its record and its runs' results."""
    if (record := stored(root)) is None:
        raise UserError(f"{root} has no {RECORD}. Give the workdir of a finished sweep.")
    runs, tables = iter(record["runs"]), []
    for name, rows in record["tables"].items():
        groups = []
        for row in rows:
            labels = {key: frozen(row[key]) for key in list(row)[: list(row).index("seeds")]}
            failed = row.get("failed", 0)
            has_no_winner = row.get("failed trials") == failed and not (
                row["seeds"] or "chosen" in row
            )
            count = 0 if has_no_winner else row["seeds"] + failed
            found = {run: _results(root, run, record) for run in itertools.islice(runs, count)}
            results = {int(run.rpartition("=")[2]): own for run, own in found.items() if own}
            if len(results) < row["seeds"]:
                lost = listing(run for run, own in found.items() if not own)
                raise UserError(f"In {root}, {lost} has no results.json. Run the sweep again.")
            groups.append(Group(labels, results))
        shown = [key for row in rows for key in row]
        tables.append(Table(Study(name, metrics=list(map(glob.escape, shown))), groups))
    return tables


def _results(root: Path, run: str, record: Mapping[str, Any]) -> Metrics:
    """A run's results, if they are of the evaluation that the sweep's tables were made from."""
    folder, tabulated = RunFolder(root / run), record.get("evaluations")
    if not (results := folder.results()) or (tabulated is not None and run not in tabulated):
        return {}
    evaluation = folder.manifest().evaluation
    if evaluation.version > 1 if tabulated is None else evaluation.fingerprint() != tabulated[run]:
        raise UserError(
            f"In {root}, {run} has been evaluated in another way since the tables were written. "
            "Run the sweep again, so that all its runs are evaluated alike."
        )
    return with_means(results)


def check_available(root: Path) -> None:
    # Looked for first, since another job writes the record before these.
    taken = [name for name in (*_OUTPUTS, "run.json") if (root / name).exists()]
    if stored(root) is None:
        outputs.refuse_taken(root, taken, "a sweep's")


def save(tables: Sequence[Table], root: Path) -> None:
    for name in (stored(root) or {}).get("tables", ()):
        (root / "plots" / f"{Path(name).name}.png").unlink(missing_ok=True)
    (root / "trials.csv").unlink(missing_ok=True)
    content = {
        "tables": {table.study.name: table.for_reading() for table in tables},
        "runs": [name for table in tables for group in table.groups for name in group.runs],
        "evaluations": {
            name: RunFolder(root / name).manifest().evaluation.fingerprint()
            for table in tables
            for group in table.groups
            for name in group.runs
            if name not in group.failed
        },
    }
    files.write_json(root / RECORD, files.stamp("sweep", FORMAT_VERSION) | content)
    for table in tables:
        for pattern in table.study.metrics or ():
            if table.names and not fnmatch.filter(table.names, str(pattern)):
                advice = suggest(str(pattern), table.names)
                warnings.warn(f"No run has the metric {pattern}. {advice}", stacklevel=2)
    markdown = _joined(tables, formatting.as_markdown, "## {}\n\n") + _note(tables)
    files.write_text(root / "summary.md", f"{markdown}\n")
    files.write_text(root / "summary.tex", _joined(tables, formatting.as_latex, "% {}\n") + "\n")
    files.write_text(root / "summary.csv", formatting.as_csv(for_computing(tables)))
    if trials := [_origin(table, tables) | row for table in tables for row in _trials(table)]:
        files.write_text(root / "trials.csv", formatting.as_csv(trials))
    drawn = (table for table in tables if table.shown and table.groups[0].labels)
    with files.staged(root / "plots") as folder:
        canvas.save_all(((table.study.name, _plot(table)) for table in drawn), folder)


def _origin(table: Table, tables: Sequence[Table]) -> dict[str, Any]:
    return {"table": table.study.name} if len(tables) > 1 else {}


def _joined(tables: Sequence[Table], style: Any, heading: str) -> str:
    return "\n\n".join(
        heading.format(table.study.name) * (len(tables) > 1) + style(table.for_reading()).rstrip()
        for table in tables
    )


def _note(tables: Sequence[Table]) -> str:
    is_tuned = any(group.chosen_by for table in tables for group in table.groups)
    note = "\n\nThe val/ examples chose the settings, so their metrics are optimistic." * is_tuned
    if not any("p" in row for table in tables for row in table.for_reading()):
        return note
    return note + (
        "\n\nMean ± standard deviation over seeds. p is from a t-test, paired by seed, against the "
        "row with\nthe first value in the first column. It is not corrected for many comparisons."
    )


def _trials(table: Table) -> list[dict[str, Any]]:
    """A row per trial, without its test metrics, which must not tempt a choice."""
    return [
        {**group.labels, **tuned, "chosen": int(bool(results) and tuned == group.chosen)}
        | {name: v for name, v in (results or {}).items() if name.startswith(VALIDATION)}
        for group in table.groups
        for tuned, results in group.trials
    ]


def _plot(table: Table) -> Any:
    axis = next(iter(table.groups[0].labels))
    panels: dict[str, settings.Series] = {}
    for name in table.shown[: _MAX_PANELS if table.study.metrics else 1]:
        for group in table.groups:
            series = panels.setdefault(name, {}).setdefault(_described(group.rest), [])
            series.append((group.labels[axis], list(group.values(name).values())))
    rates = [name for name in panels if summary.is_rate(name)]
    title = "" if table.study.name == Study.name else table.study.name
    return settings.by_setting(panels, "" if axis == "case" else axis, rates=rates, title=title)


def _described(chosen: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in chosen.items())
