"""What a call asks of a run folder, and how that differs from what the folder holds."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np

from hyperspace_jax.data.trained_on import TrainedOn
from hyperspace_jax.distributed import hosts
from hyperspace_jax.errors import UserError
from hyperspace_jax.runs.manifest import Manifest, Probes, digest
from hyperspace_jax.runs.readings import START


@dataclasses.dataclass(frozen=True)
class Request:
    manifest: Manifest
    defaults: Mapping[str, Any]  # Of the settings that decide the weights.
    missing_sets: tuple[str, ...] = ()
    joins_table: bool = False
    trained_on: TrainedOn = dataclasses.field(default_factory=TrainedOn)

    def check_hosts_agree(self) -> None:
        asked = self.manifest
        content = {
            "settings": self._learning(),
            "data": [asked.data_fingerprint, asked.pairs_fingerprint, asked.extras_fingerprint],
            "task": asked.task,
            "evaluators": asked.evaluation.evaluators,
        }
        marks = hosts.from_each(np.frombuffer(bytes.fromhex(digest(content)), "B"))
        if (marks != marks[0]).any():
            raise UserError("The hosts have different configs or data. Give each the same.")

    def differences(self, stored: Manifest) -> list[str]:
        """How it trains otherwise than the stored run."""
        if stored.is_config != self.manifest.is_config:
            return [f"it was started by {'train' if stored.is_config else 'fit'}"]
        found = [
            f"{name} was {before!r} and is now {value!r}"
            for name, value in self._learning().items()
            if (before := stored.settings.get(name, self.defaults[name])) != value
        ]
        return found or list(self._other_differences(stored))[:1]

    def is_met_by(self, stored: Manifest) -> bool:
        """Whether the stored run's evaluation is the one that is asked for.

        Results with an OOD set that has gone missing since, or from an earlier release, are kept,
        unless they are to join a table with other runs'.
        """
        asked, has = self.manifest.evaluation, stored.evaluation
        lacks_plots = asked.has_plots and not has.has_plots
        if asked != has or lacks_plots or asked.probes.keys() != has.probes.keys():
            return False
        for now, then in ((probe, has.probes[kind]) for kind, probe in asked.probes.items()):
            if not (now.readings and then.readings) or now.changes(then):
                return False
        same_sets = self.manifest.data_fingerprint == stored.data_fingerprint
        if self.joins_table:
            return same_sets and asked.version == has.version
        at_hand = {
            name: mark for name, mark in has.ood_sets.items() if name not in self.missing_sets
        }
        return same_sets or at_hand == asked.ood_sets != has.ood_sets

    def continuing(self, stored: Manifest | None) -> Self:
        """This request for a stored run, which keeps its identity and its list of files."""
        if stored is None:
            return self
        # Data that is now given in memory is still where it was.
        places = {n: v for n, v in stored.settings.items() if n.endswith(".name") and v}
        settings = {n: places.get(n) if v is None else v for n, v in self.manifest.settings.items()}
        evaluation = dataclasses.replace(self.manifest.evaluation, files=stored.evaluation.files)
        manifest = dataclasses.replace(
            self.manifest, settings=settings, identity=stored.identity, evaluation=evaluation
        )
        return dataclasses.replace(self, manifest=manifest)

    def _learning(self) -> dict[str, Any]:
        return {name: self.manifest.settings[name] for name in self.defaults}

    def _other_differences(self, stored: Manifest) -> Iterator[str]:
        asked = self.manifest
        same_splits = asked.splits_fingerprint == stored.splits_fingerprint
        if not same_splits and asked.data_fingerprint != stored.data_fingerprint:
            yield "the data differs"
        names = {asked.feature_names, stored.feature_names} - {()}
        if len(names) > 1 and not asked.data.columns.as_released:
            yield "the columns have other names"
        if stored.extras_fingerprint not in (None, asked.extras_fingerprint):
            yield "the extra arrays differ"
        if asked.pairs_fingerprint != stored.pairs_fingerprint:
            yield "the pairs differ, or the examples' ids do"
        if asked.task.tree != stored.task.tree:
            yield "the label tree differs"
        if asked.origin != stored.origin:
            yield "the weights of init_from differ"
        yield from _changed_code(asked.probes, stored.probes)


def _changed_code(now: Probes, then: Probes) -> Iterator[str]:
    for kind, probe in (then | now).items():
        part = f'the {kind.partition(" ")[0]} "{probe.name}"'
        changes = now[kind].changes(then[kind]) if kind in now and kind in then else ["all"]
        if changes and all(name.startswith(START) for name in changes):
            yield f"{part} starts from other weights"
        elif changes:
            yield f"the code of {part} differs in what it computes"
