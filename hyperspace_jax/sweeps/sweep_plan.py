"""The runs that a sweep stands for, and their folders."""

import dataclasses
import hashlib
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from hyperspace_jax.errors import UserError, require
from hyperspace_jax.options import checking, recipes
from hyperspace_jax.options.table import Options
from hyperspace_jax.registry.limits import Count
from hyperspace_jax.registry.values import coerce, flatten
from hyperspace_jax.sweeps import sobol
from hyperspace_jax.training.selection import Criterion

Grid = Mapping[str, Any]  # By option, its values; or by a name of the user's, groups of options.
Trials = Grid | Sequence[Mapping[str, Any]]
RECIPE = "config"  # Among options, this name chooses another recipe.
PATHS = ("data.name", "tree.name", "pairs.name", "init_from")


@dataclasses.dataclass(frozen=True)
class Study:
    """One table of a sweep. Its fields are described in `sweep`."""

    name: str = "summary"
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    cases: Mapping[str, Mapping[str, Any]] | None = None
    grid: Grid | None = None
    tune: Trials | None = None
    select: str | None = None
    refit: bool = False
    seeds: Sequence[int | str] | None = None
    metrics: Sequence[str] | None = None
    trials: int | None = None


@dataclasses.dataclass(frozen=True)
class Base:
    """The config that all of a sweep's runs start from. No folder's name repeats its options."""

    config: Options | None
    overrides: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    # Those that rows name, each as it was when the sweep first asked for it.
    recipes: dict[str, Options] = dataclasses.field(default_factory=dict)

    def with_(self, chosen: Mapping[str, Any]) -> Options:
        own = dict(chosen)
        if (name := own.pop(RECIPE, None)) and (name := str(name)) not in self.recipes:
            self.recipes[name] = checking.check(recipes.get_config(name))
        if not (start := self.recipes[name] if name else self.config):
            raise UserError("The sweep names no config. Add one, such as distarc:vectors.")
        return checking.override(start, {**self.overrides, **own})


class Setting(NamedTuple):
    """The options of runs that differ only in their seed."""

    chosen: dict[str, Any]
    tuned: dict[str, Any]
    options: Options

    def runs(self, seeds: Sequence[int]) -> dict[str, Options]:
        """Each seed's options by its folder, relative to the sweep's."""
        name = folder_name(self.chosen)
        return {f"{name}/seed={seed}": self.options.with_({"seed": seed}) for seed in seeds}

    def refitted(self, has_given_pairs: bool) -> "Setting":
        on_pairs = has_given_pairs or self.options.pairs.name
        change: dict[str, Any] = {f"{'pairs' if on_pairs else 'data'}.validation_fraction": 0.0}
        change |= (
            {"data.validation_by_class": False} if self.options.data.validation_by_class else {}
        )
        return Setting(self.chosen | change, self.tuned, self.options.with_(change))


class Point(NamedTuple):
    """One row of a table: one setting, or several trials to choose from."""

    labels: dict[str, Any]
    trials: list[Setting]
    seeds: list[int]

    @property
    def is_tuned(self) -> bool:
        return bool(self.trials[0].tuned) or len(self.trials) > 1


def plan(base: Base, study: Study) -> list[Point]:
    points, taken = [], set()
    for (case, given), cell in itertools.product(_cases(study), _cells(study.grid)):
        own, parts = dict(given), [options for _, options in cell.values()]
        varied = {name: value for options in parts for name, value in options.items()}
        trials = _trials(own.pop("tune", study.tune), study.trials)
        fixed = flatten(study.options) | flatten(own)
        settings = []
        for trial in trials:
            _refuse_overlap(flatten(own), *parts, trial)
            if "seed" in (asked := fixed | varied | trial):
                raise UserError("Give seeds with --seeds (in Python, seeds=), not as an option.")
            resolved = base.with_(asked)
            typed = checking.with_regularizers(resolved)
            chosen = {name: typed.get(name, value) for name, value in asked.items()}
            settings.append(Setting(chosen, {name: chosen[name] for name in trial}, resolved))
            if (key := (case, folder_name(chosen))) in taken:
                raise UserError(f"The sweep has {key[1]} twice. Remove the repeated value.")
            taken.add(key)
        labels = {} if case is None else {"case": case}
        labels |= {axis: group or settings[0].chosen[axis] for axis, (group, _) in cell.items()}
        points.append(Point(labels, settings, _seeds(study, settings[0].options)))
    if study.trials is not None and not any(point.is_tuned for point in points):
        raise UserError("trials has no effect, since nothing is tuned. Add --tune (or tune=).")
    if study.select is not None:
        Criterion.of(study.select, "select")
    if study.metrics is not None:
        _listed("metrics", study.metrics)
    for name in PATHS:
        _shorten(points, name)
    return points


def folder_name(chosen: Mapping[str, Any]) -> str:
    """Readable where it can be, and told apart by a hash where characters had to go."""
    exact = ",".join(f"{name}={value}" for name, value in sorted(chosen.items())) or "base"
    safe = re.sub(r"[^a-z0-9_.,=+-]+", "-", exact.lower())
    if safe == exact and len(safe) <= 120:
        return safe
    return f"{safe[-110:].strip('-.')}-{hashlib.sha256(json.dumps(exact).encode()).hexdigest()[:8]}"


def _cases(study: Study) -> Iterable[tuple[str | None, Mapping[str, Any]]]:
    if study.cases is None:
        return [(None, {})]
    named = study.cases if isinstance(study.cases, Mapping) else {}
    holds = bool(named) and all(isinstance(given, Mapping) for given in named.values())
    require(holds, "cases", study.cases, "one or more names, each with its options")
    return [(str(name), given) for name, given in named.items()]


def _trials(tune: Trials | None, count: int | None) -> list[dict[str, Any]]:
    if tune is None or isinstance(tune, Mapping):
        given = {n: [v] if sobol.is_range(v) else v for n, v in flatten(tune or {}).items()}
        axes = {name: _listed(f"tune: {name}", values) for name, values in given.items()}
        if axes and count is not None:
            return sobol.drawn(axes, coerce("trials", count, Count))
        for name in (name for name in axes if any(map(sobol.is_range, axes[name]))):
            raise UserError(f"tune: {name} has a range. Say how many to draw, with --trials.")
        return list(_product(axes))
    listed = _listed("tune", tune)
    holds = all(isinstance(trial, Mapping) for trial in listed)
    require(holds, "tune", tune, "values by option, or a list of each trial's options")
    return [flatten(trial) for trial in listed]


def _cells(grid: Grid | None) -> Iterator[dict[str, tuple[str | None, dict[str, Any]]]]:
    """For each combination: by axis, the name of any group, and the options."""
    require(grid is None or isinstance(grid, Mapping), "grid", grid, "values by option")
    axes: dict[str, list[Any]] = {}
    for axis, given in (grid or {}).items():
        parts = given.values() if isinstance(given, Mapping) and axis != "regularizers" else ()
        if parts and all(isinstance(part, Mapping) for part in parts):
            axes[axis] = [(str(group), flatten(options)) for group, options in given.items()]
            continue
        for name, values in flatten({axis: given}).items():
            axes[name] = [(None, {name: value}) for value in _listed(f"grid: {name}", values)]
    return _product(axes)


def _product(axes: Mapping[str, Sequence[Any]]) -> Iterator[dict[str, Any]]:
    return (dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values()))


def _refuse_overlap(*parts: Mapping[str, Any]) -> None:
    names = [name for part in parts for name in part]
    if twice := [name for name in names if names.count(name) > 1]:
        raise UserError(f"{twice[0]} is in two of the cases, grid and tune. Keep it in one.")


def _seeds(study: Study, options: Options) -> list[int]:
    given = _listed("seeds", [options.seed] if study.seeds is None else study.seeds)
    seeds = [checking.override(options, {"seed": seed}).seed for seed in given]
    require(len(set(seeds)) == len(seeds), "seeds", seeds, "without any seed twice")
    folds = options.data.folds or 1  # A run's seed also says which fold it tests.
    return [seed * folds + fold for seed in seeds for fold in range(folds)]


def _listed(what: str, values: Any) -> list[Any]:
    listed = list(values) if isinstance(values, Iterable) and not isinstance(values, str) else []
    if not listed:
        raise UserError(f"{what} must be a list of one or more values, but is {values!r}.")
    return listed


def _shorten(points: list[Point], name: str) -> None:
    """Files are shown without their folder, unless it alone tells them apart."""
    paths = {point.labels.get(name) for point in points}
    short = {path: Path(path).name for path in paths if path and Path(path).suffix}
    if len(set(short.values())) == len(short):
        for point in points:
            if point.labels.get(name) in short:
                point.labels[name] = short[point.labels[name]]
