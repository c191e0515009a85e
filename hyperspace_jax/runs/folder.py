"""The files of a run folder, and the check that a folder belongs to a run."""

import contextlib
import hashlib
import json
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from hyperspace_jax.data.pairs import Constraints
from hyperspace_jax.distributed import hosts
from hyperspace_jax.errors import UserError
from hyperspace_jax.io import files, formatting, locks
from hyperspace_jax.io.outputs import OUTPUTS, OutputFolder, refuse_taken
from hyperspace_jax.jobs.loading import supervision_of
from hyperspace_jax.options.manifest import FORMAT_VERSION, Manifest
from hyperspace_jax.runs import checkpoints

_CACHE_SECONDS = 65.0  # NFS and gcsfuse may go on denying a new file for up to a minute.


class RunFolder(OutputFolder):
    """Nothing in it names its own path, so it can be moved or copied."""

    def __init__(self, workdir: files.PathLike) -> None:
        super().__init__(workdir)
        self.manifest_path = self.path / "run.json"
        self.metrics_path = self.path / "metrics.jsonl"
        self.stop_path = self.path / "stopped.json"
        self.checkpoints_path = self.path / "checkpoints"

    def manifest(self) -> Manifest:
        if not self.manifest_path.exists():
            raise UserError(
                f"{self.path} is not a run folder: it has no run.json. Give the folder that was "
                "the workdir of a training run."
            )
        content = files.read_json(self.manifest_path)
        files.check_stamp(content, self.manifest_path, "run", FORMAT_VERSION)
        try:
            return Manifest.from_json(content)
        except (KeyError, TypeError, AttributeError) as error:
            raise UserError(
                f"{self.manifest_path} is damaged ({error!r}). Restore it from a copy."
            ) from error

    def stored(self) -> Manifest | None:
        return self.manifest() if self.manifest_path.exists() else None

    def check_available(self, manifest: Manifest) -> None:
        """Refuses a folder that holds another run, or files that this run would overwrite."""
        if self.manifest_path.exists():
            if differences := manifest.differences(self.manifest()):
                is_longer = any(fault.startswith(("epochs", "min_steps")) for fault in differences)
                further = f" To train it further, give the new one init_from={self.path}."
                raise UserError(
                    f"{self.path} holds another run: {'; '.join(differences)}. Choose a new "
                    "workdir, or repeat the original command to resume that "
                    f"run.{further * is_longer}"
                )
            return
        of_training = self.metrics_path.name, self.checkpoints_path.name, self.stop_path.name
        refuse_taken(self.path, of_training + OUTPUTS + supervision_of(manifest).own_files, "a run")

    def finished(self) -> Manifest | None:
        """The stored run, if it has its results. All hosts get the writer's answer."""
        files.refresh(self.path, depth=0)
        return self.stored() if hosts.from_writer(self.results_path.exists()) else None

    def has_all_of(self, manifest: Manifest) -> bool:
        """Whether the run has finished, and has every metric, detector and plot that is asked."""
        stored = self.finished()
        has_all = stored is not None and stored.evaluated_as(manifest, adds=True) is stored
        return bool(hosts.from_writer(has_all))

    def record_evaluation(self, manifest: Manifest, *, adds: bool) -> None:
        if hosts.is_writer():
            stored = self.manifest()
            if (changed := stored.evaluated_as(manifest, adds=adds)) is not stored:
                files.write_json(self.manifest_path, changed.to_json())
        self._catch_up(self.manifest_path)

    def steps(self) -> list[int]:
        """Those of the whole checkpoints. A finished run must have the one behind its results."""
        is_finished = self.results_path.exists()  # Asked first, since it may be just finishing.
        steps = checkpoints.steps_in(self.checkpoints_path)
        records = self.history() if steps and is_finished else []
        if records and (last := records[-1]["step"]) > steps[-1]:
            raise UserError(
                f"{self.path} has the results of step {last}, but no checkpoint after step "
                f"{steps[-1]}. Copy the whole folder; or remove results.json, and train again "
                "to go on from there."
            )
        return steps

    def stopped_at(self) -> int | None:
        """The step at which a callback or early stopping has ended training."""
        if not self.stop_path.exists():
            return None
        files.check_stamp(content := files.read_json(self.stop_path), self.stop_path, "stop", 1)
        return content.get("step")

    def mark_stop(self, step: int | None) -> None:
        if hosts.is_writer() and step is None:
            self.stop_path.unlink(missing_ok=True)
        elif hosts.is_writer():
            files.write_json(self.stop_path, files.stamp("stop", 1) | {"step": step})

    @contextlib.contextmanager
    def claimed(self, manifest: Manifest) -> Iterator[None]:
        """Makes the folder this job's, for as long as it lives."""
        own = manifest.fingerprint() + repr((manifest.config.head.shards, manifest.tree))
        marks = hosts.from_each(np.frombuffer(hashlib.sha256(own.encode()).digest(), np.uint8))
        if (marks != marks[0]).any():
            raise UserError("The hosts have different configs or data. Give each the same.")
        with contextlib.ExitStack() as held:
            if hosts.is_writer():
                files.make_folder(self.path)
                held.enter_context(locks.held(self.path))
                files.refresh(self.path)
                self.check_available(manifest)  # Another run may have come and gone since.
                if not self.manifest_path.exists():
                    files.write_json(self.manifest_path, manifest.to_json())
            self._catch_up(self.manifest_path)
            yield

    def list_contradictions(self, pairs: Constraints | None) -> None:
        if pairs and pairs.contradictions and hosts.is_writer():
            files.write_text(self.contradictions_path, formatting.as_csv(pairs.contradictions))

    @contextlib.contextmanager
    def for_outputs(self) -> Iterator[OutputFolder]:
        """A folder on this machine. Every host makes the outputs, and the writer's are kept."""
        staging = files.staged(self.path, last=self.results_path.name)
        with staging if hosts.is_writer() else tempfile.TemporaryDirectory() as local:
            yield OutputFolder(local)
        self._catch_up(self.results_path)

    def _catch_up(self, written: Path) -> None:
        """Waits for the writer, and then until this host sees the file that it has written."""
        hosts.wait(f"wrote {written.name}")
        deadline = time.monotonic() + _CACHE_SECONDS
        files.refresh(self.path)
        while not written.exists():
            if time.monotonic() > deadline:
                raise UserError(
                    f"Host {hosts.index()} does not see the first host's files in {self.path}. "
                    "Choose a workdir in a bucket, or on a disk that all hosts share."
                )
            time.sleep(_CACHE_SECONDS / 300)
            files.refresh(self.path)

    def history(self) -> list[dict[str, float]]:
        if not self.metrics_path.exists():
            return []
        *lines, _torn = files.read_bytes(self.metrics_path).split(b"\n")
        records = []
        for number, line in enumerate(lines, start=1):
            try:
                records.append(json.loads(line))
            except ValueError as error:
                raise UserError(
                    f"{self.metrics_path}, line {number} is damaged. Remove that line."
                ) from error
        return records


def runs_below(root: Path) -> Iterator[Path]:
    """In order. A run's own folders are not searched, which in a bucket would take long."""
    inner, others = files.entries(root) if root.is_dir() else ([], [])
    if is_run := "run.json" in others:
        yield root
    for name in sorted(inner):
        is_link = files.is_local(root) and (root / name).is_symlink()
        if not (is_link or (is_run and name in ("checkpoints", "tensorboard", *OUTPUTS))):
            yield from runs_below(root / name)
