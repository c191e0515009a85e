"""What a run records as it trains: its log, TensorBoard's curves, and a profile."""

import contextlib
import json
from collections.abc import Iterable, Mapping
from typing import Any, Self

import jax

from hyperspace_jax.config import options
from hyperspace_jax.distributed import hosts
from hyperspace_jax.errors import UserError
from hyperspace_jax.io import files
from hyperspace_jax.runs.folder import RunFolder

Record = Mapping[str, float]


def merit(record: Record) -> float | None:
    """How good a record's validation metrics are. Higher is better."""
    if "val/loss/pairs" in record:
        return -record["val/loss/pairs"]
    return record.get("val/accuracy")


def best_step(records: Iterable[Record]) -> int | None:
    """The first of the best."""
    judged = [record for record in records if merit(record) is not None]
    return int(max(judged, key=lambda record: merit(record) or 0)["step"]) if judged else None


def check(settings: options.Settings) -> None:
    if settings["logging.tensorboard"]:
        _tensorboardx()


class Journal:
    """Drops the records after `step`, which are about to be made again. Use it in a `with`."""

    def __init__(self, folder: RunFolder, settings: options.Settings, step: int) -> None:
        self._folder, self._exits = folder, contextlib.ExitStack()
        self._profiled = range(step + 3, step + 3 + settings["logging.profile_steps"])
        self._profile = self._exits.enter_context(contextlib.ExitStack())
        self.records = [record for record in folder.history() if record["step"] <= step]
        self.best_step = best_step(self.records)
        self._best = [record for record in self.records if record["step"] == self.best_step]
        self._board: Any = None
        hosts.wait("read the log")
        self.flush(force=True)
        if settings["logging.tensorboard"] and hosts.is_writer():
            self._board = _tensorboardx().SummaryWriter(
                str(folder.path / "tensorboard"), purge_step=step + 1
            )
            self._exits.callback(self._board.close)

    def log(self, record: Record) -> None:
        self.records.append(dict(record))
        if merit(record) is not None:
            self.best_step = best_step([*self._best, record])
            self._best = self.records[-1:] if self.best_step == record["step"] else self._best
        if hosts.is_writer() and files.is_local(self._folder.path):
            with self._folder.metrics_path.open("a") as file:
                file.write(json.dumps(record) + "\n")
        for name, value in record.items() if self._board else ():
            self._board.add_scalar(name, value, record["step"])

    def flush(self, *, force: bool = False) -> None:
        """A bucket cannot be appended to, so its log is written whole, before each checkpoint."""
        if hosts.is_writer() and (force or not files.is_local(self._folder.path)):
            lines = "".join(json.dumps(record) + "\n" for record in self.records)
            files.write_text(self._folder.metrics_path, lines)

    @property
    def pauses(self) -> tuple[int, ...]:
        """The steps after which `before_step` has something to do."""
        return (self._profiled.start - 1, self._profiled.stop - 1) if self._profiled else ()

    def before_step(self, step: int, state: Any) -> None:
        """The profile starts after two steps, so that it shows no compiling."""
        if self._profiled and step in (self._profiled.start, self._profiled.stop):
            jax.block_until_ready(state)
            self._profile.close()
            if step == self._profiled.start and hosts.is_writer():
                local = self._profile.enter_context(files.staged(self._folder.path / "tensorboard"))
                self._profile.enter_context(jax.profiler.trace(local, create_perfetto_trace=True))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._exits.close()


def _tensorboardx() -> Any:
    try:
        import tensorboardX
    except ImportError as error:
        raise UserError(
            'logging.tensorboard needs the "tensorboard" extra (in a clone: '
            'pip install ".[tensorboard]").'
        ) from error
    return tensorboardX
