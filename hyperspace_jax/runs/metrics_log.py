"""The callbacks that record a run as it trains: its log, TensorBoard's curves, and a profile."""

import contextlib
import json
from pathlib import Path
from types import ModuleType

import jax

from hyperspace_jax.distributed import hosts
from hyperspace_jax.errors import extra
from hyperspace_jax.io import files
from hyperspace_jax.runs.folder import RunFolder
from hyperspace_jax.training.callbacks import Callback, History, Record
from hyperspace_jax.training.selection import Criterion
from hyperspace_jax.training.state import TrainState


class MetricsLog(History):
    """Writes `metrics.jsonl`. It drops the records after `step`, which will be made again."""

    def __init__(self, folder: RunFolder, step: int, criterion: Criterion) -> None:
        super().__init__(criterion, (r for r in folder.history() if r["step"] <= step))
        self._path = folder.metrics_path
        hosts.wait("read the log")
        self.flush(force=True)

    def on_record(self, record: Record, state: TrainState | None) -> None:
        super().on_record(record, state)
        if hosts.is_writer() and files.is_local(self._path):
            with files.writing(self._path), self._path.open("a") as file:
                file.write(json.dumps(record) + "\n")

    def close(self) -> None:
        self.flush()

    def flush(self, *, force: bool = False) -> None:
        """A bucket cannot be appended to, so its log is written whole, now and then."""
        if hosts.is_writer() and (force or not files.is_local(self._path)):
            files.write_text(self._path, "".join(json.dumps(r) + "\n" for r in self.records))


class TensorBoard(Callback):
    def __init__(self, folder: Path, step: int) -> None:
        self._writer = self.library().SummaryWriter(str(folder), purge_step=step + 1)

    @staticmethod
    def library() -> ModuleType:
        return extra("tensorboardX", "tensorboard", "logging.tensorboard")

    def on_record(self, record: Record, state: TrainState | None) -> None:
        for name, value in record.items():
            self._writer.add_scalar(name, value, record["step"])

    def close(self) -> None:
        self._writer.close()


class Profiler(Callback):
    """Traces some steps. It starts two steps after `step`, so that it shows no compiling."""

    def __init__(self, folder: Path, step: int, steps: int) -> None:
        self._folder, self._open = folder, contextlib.ExitStack()
        self.pauses = self._before, _ = step + 2, step + 2 + steps

    def before_steps(self, first: int, state: TrainState) -> None:
        if first - 1 in self.pauses:
            jax.block_until_ready(state)
            self.close()
            if first - 1 == self._before and hosts.is_writer():
                local = self._open.enter_context(files.staged(self._folder))
                self._open.enter_context(jax.profiler.trace(local, create_perfetto_trace=True))

    def close(self) -> None:
        self._open.close()
