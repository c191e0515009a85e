"""The files of a run folder, and the check that a folder belongs to a run."""

import contextlib
import dataclasses
import fnmatch
import json
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from hyperspace_jax.data import texts
from hyperspace_jax.data.pairs import Constraints
from hyperspace_jax.data.trained_on import TrainedOn
from hyperspace_jax.distributed import hosts, launch, meshes
from hyperspace_jax.errors import UserError
from hyperspace_jax.io import files, formatting, locks
from hyperspace_jax.io.outputs import CLUSTER_OUTPUTS, OUTPUTS, OutputFolder, refuse_taken
from hyperspace_jax.runs import checkpoints, migrations
from hyperspace_jax.runs.manifest import FORMAT_VERSION, Manifest
from hyperspace_jax.runs.request import Request
from hyperspace_jax.training.selection import Criterion

_CACHE_SECONDS = 65.0  # NFS and gcsfuse may go on denying a new file for up to a minute.


class RunFolder(OutputFolder):
    """Reads and writes a run's files. None names the folder, so it can be moved or copied."""

    def __init__(self, workdir: files.PathLike) -> None:
        super().__init__(workdir)
        self.manifest_path = self.path / "run.json"
        self.metrics_path = self.path / "metrics.jsonl"
        self.stop_path = self.path / "stopped.json"
        self.trained_on_path = self.path / "trained_on.npz"
        self.tokenizer_path = self.path / texts.FILE
        self.checkpoints_path = self.path / "checkpoints"

    def manifest(self) -> Manifest:
        if not self.manifest_path.exists():
            raise UserError(
                f"{self.path} is not a run folder: it has no run.json. Give the folder that was "
                "the workdir of a training run."
            )
        content = files.read_stamped(self.manifest_path, "run", FORMAT_VERSION)
        try:
            return Manifest.from_json(migrations.run_record(content), self.tokenizer_path)
        except (KeyError, TypeError, AttributeError, ValueError) as error:
            raise UserError(
                f"{self.manifest_path} is damaged ({error!r}). Restore it from a copy."
            ) from error

    def stored(self) -> Manifest | None:
        return self.manifest() if self.manifest_path.exists() else None

    def trained_on(self) -> TrainedOn:
        """It is empty for a run from before that record."""
        path = self.trained_on_path
        return TrainedOn.load(path) if path.exists() else TrainedOn()

    def check_available(self, request: Request) -> None:
        """Refuses a folder that holds another run, or files that this run would overwrite."""
        if stored := self.stored():
            if differences := request.differences(stored):
                advice = "Choose a new workdir, or repeat the original command to resume that run."
                if any(fault.startswith(("epochs", "min_steps")) for fault in differences):
                    advice += f" To train it further, give the new one init_from={self.path}."
                elif stored.is_config and " was " in differences[0]:
                    advice += " `hyperspace train --workdir` alone goes on with its stored config."
                faults = "; ".join(differences)
                raise UserError(f"{self.path} holds another run: {faults}. {advice}")
            return
        paths = self.metrics_path, self.checkpoints_path, self.stop_path, self.trained_on_path
        of_training = tuple(path.name for path in paths)
        if (tokenizer := request.manifest.data.tokenizer) and self.tokenizer_path.exists():
            is_same = texts.digest_of(self.tokenizer_path) == tokenizer.digest
            of_training += () if is_same else (texts.FILE,)
        of_clusters = CLUSTER_OUTPUTS * request.manifest.supervision.finds_clusters
        refuse_taken(self.path, of_training + OUTPUTS + of_clusters, "a run")

    def finished(self) -> Manifest | None:
        """The stored run, if it has its results. All hosts get the writer's answer."""
        files.refresh(self.path, depth=0)
        return self.stored() if hosts.from_writer(self.results_path.exists()) else None

    def is_up_to_date(self, request: Request) -> bool:
        """Whether the run has finished, with the very evaluation that is asked for."""
        stored = self.finished()
        return bool(hosts.from_writer(stored is not None and request.is_met_by(stored)))

    def steps(self) -> list[int]:
        """The steps of the whole checkpoints. A finished run must have that of its results."""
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

    def best_step(self, metric: str) -> int | None:
        """That of the best validation up to the newest checkpoint, whether it is kept or not."""
        last = max(self.steps(), default=-1)
        best = Criterion.of(metric).best(r for r in self.history() if r["step"] <= last)
        return int(best["step"]) if best else None

    def final_step(self, manifest: Manifest) -> int | None:
        """The step whose weights are the run's: its newest, unless it restores its best."""
        best = self.best_step(manifest.selection_metric) if manifest.restores_best else None
        return max(self.steps(), default=None) if best is None else best

    def stopped_at(self) -> int | None:
        """The step at which a callback or early stopping has ended training."""
        if not self.stop_path.exists():
            return None
        return files.read_stamped(self.stop_path, "stop", 1).get("step")

    def mark_stop(self, step: int | None) -> None:
        if hosts.is_writer() and step is None:
            self.stop_path.unlink(missing_ok=True)
        elif hosts.is_writer():
            files.write_json(self.stop_path, files.stamp("stop", 1) | {"step": step})

    @contextlib.contextmanager
    def claimed(self, request: Request) -> Iterator[Manifest]:
        """Locks the folder, and yields its record as this request continues it.

        That of a finished run is stored only with the new results.
        """
        with contextlib.ExitStack() as held:
            if hosts.is_writer():
                files.make_folder(self.path)
                held.enter_context(locks.held(self.path))
                files.refresh(self.path)
                self.check_available(request)  # Another run may have come and gone since.
                if (own := request.manifest.data.tokenizer) and not self.tokenizer_path.exists():
                    with files.replacing(self.tokenizer_path) as scratch:
                        scratch.write_bytes(files.read_bytes(own.path))
                if not self.results_path.exists():
                    manifest = request.continuing(self.stored()).manifest
                    files.write_json(self.manifest_path, manifest.to_json())
                if not self.trained_on_path.exists():
                    request.trained_on.save(self.trained_on_path)
            self._catch_up(self.manifest_path)
            yield request.continuing(self.manifest()).manifest

    def list_contradictions(self, pairs: Constraints | None) -> None:
        if pairs and pairs.contradictions and hosts.is_writer():
            files.write_text(self.contradictions_path, formatting.as_csv(pairs.contradictions))

    @contextlib.contextmanager
    def replacing_evaluation(self, manifest: Manifest) -> Iterator[OutputFolder]:
        """Yields an empty folder, whose files replace the last evaluation's once all are there.

        Every host makes them, and the writer's are kept.
        """
        with contextlib.ExitStack() as exits:
            if hosts.is_writer() and files.is_local(self.path):  # Where moving them copies nothing.
                shutil.rmtree(scratch := self.path / ".evaluating", ignore_errors=True)
                files.make_folder(scratch)
                exits.callback(shutil.rmtree, scratch, ignore_errors=True)
            else:
                scratch = Path(exits.enter_context(tempfile.TemporaryDirectory()))
            yield OutputFolder(scratch)
            if hosts.is_writer():
                self._take_evaluation(scratch, manifest)
        self._catch_up(self.results_path)

    def _take_evaluation(self, scratch: Path, manifest: Manifest) -> None:
        """`results.json` goes first and comes last, so a kill leaves the run only unevaluated."""
        paths = filter(Path.is_file, scratch.rglob("*"))
        found = (path.relative_to(scratch).as_posix() for path in paths)
        made = sorted(name for name in found if name != self.results_path.name)
        self.results_path.unlink(missing_ok=True)
        self._remove(manifest.evaluation.files)
        evaluation = dataclasses.replace(manifest.evaluation, files=tuple(made))
        manifest = dataclasses.replace(manifest, evaluation=evaluation)
        files.write_json(self.manifest_path, manifest.to_json())
        for name in (*made, self.results_path.name):
            files.move(scratch / name, self.path / name)

    def _remove(self, patterns: tuple[str, ...]) -> None:
        """Removes an evaluation's own files, and leaves any that a user has put beside them."""
        names = [name for name in CLUSTER_OUTPUTS if (self.path / name).exists()]
        folders = [folder for folder in (self.plots_path, self.detectors_path) if folder.is_dir()]
        names += [
            f"{folder.name}/{name}" for folder in folders for name in files.entries(folder)[1]
        ]
        for name in names:
            if any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns):
                (self.path / name).unlink()
        for folder in filter(files.is_local, folders):
            with contextlib.suppress(OSError):  # Unless it is empty.
                folder.rmdir()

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


def preflight(folder: RunFolder | None, num_devices: int | None, shards: int) -> None:
    """Checks the devices and the folder of a run that has work to do, before any data is read."""
    if folder is None or folder.finished() is None:
        mesh = meshes.make_mesh(num_devices, shards)
        if hosts.count() > 1:  # One host says it as training begins, so that a mistake is one line.
            launch.describe(mesh)
        if folder:
            files.check_writable(folder.path)


def runs_by_name(root: Path) -> dict[str, Path]:
    """The run folders, by their paths from `root`. There must be at least one."""
    found = {"/".join(path.parts[len(root.parts) :]) or ".": path for path in runs_below(root)}
    if not found:
        raise UserError(f"There is no run in or below {root}. Give a folder that holds runs.")
    return found


def runs_below(root: Path) -> Iterator[Path]:
    """The run folders, in order. It skips a run's own folders, as a bucket lists slowly."""
    inner, others = files.entries(root) if root.is_dir() else ([], [])
    if is_run := "run.json" in others:
        yield root
    for name in sorted(inner):
        is_link = files.is_local(root) and (root / name).is_symlink()
        if not (is_link or (is_run and name in ("checkpoints", "tensorboard", *OUTPUTS))):
            yield from runs_below(root / name)
