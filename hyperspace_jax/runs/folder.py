"""The files of a run folder, and the check that a folder belongs to a run."""

import contextlib
import hashlib
import json
import tempfile
from collections.abc import Iterator

import numpy as np

from hyperspace_jax.config.manifest import FORMAT_VERSION, Manifest
from hyperspace_jax.data.pairs import Constraints
from hyperspace_jax.distributed import hosts
from hyperspace_jax.errors import UserError
from hyperspace_jax.io import files, formatting, locks
from hyperspace_jax.io.outputs import OUTPUTS, OutputFolder, refuse_taken
from hyperspace_jax.jobs.loading import supervision_of


class RunFolder(OutputFolder):
    """Nothing in it names its own path, so it can be moved or copied."""

    def __init__(self, workdir: files.PathLike) -> None:
        super().__init__(workdir)
        self.manifest_path = self.path / "run.json"
        self.metrics_path = self.path / "metrics.jsonl"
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

    def check_available(self, manifest: Manifest) -> None:
        """Refuses a folder that holds another run, or files that this run would overwrite."""
        if self.manifest_path.exists():
            if differences := manifest.differences(self.manifest()):
                raise UserError(
                    f"{self.path} holds another run: {'; '.join(differences)}. Choose a new "
                    "workdir, or repeat the original command to resume that run."
                )
            return
        ours = "metrics.jsonl", "checkpoints", *OUTPUTS, *supervision_of(manifest).own_files
        refuse_taken(self.path, ours, "a run")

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
                self.check_available(manifest)  # Another run may have come and gone since.
                if not self.manifest_path.exists():
                    files.write_json(self.manifest_path, manifest.to_json())
            hosts.wait("claimed")
            if not self.manifest_path.exists():
                raise UserError(
                    f"Host {hosts.index()} does not see the first host's files in {self.path}. "
                    "Choose a workdir in a bucket, or on a disk that all hosts share."
                )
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
        hosts.wait("outputs")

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
