"""What follows the loop from behind. Saving, logging and the progress bar are all callbacks."""

import sys
from collections.abc import Collection, Mapping
from typing import NamedTuple

from tqdm import tqdm

from hyperspace_jax.training.state import TrainState

Record = Mapping[str, float]  # A line of the metrics log.
_SHOWN = {"loss": ".4g", "val/accuracy": ".1%", "rows_per_second": ",.0f"}


class Moment(NamedTuple):
    """A step that is to have a record. All hosts see the same, clock included."""

    step: int
    seconds: float  # Since the stage began or resumed.
    is_validated: bool
    is_last: bool  # Of the stage, or before a preemption.


class Callback:
    """Every host calls these in the same order. None of them affects the weights."""

    every_steps: int | None = None  # Asks for a record at the multiples of this step.
    pauses: Collection[int] = ()  # Steps with which a dispatch must end.

    def on_stage(self, steps: range, finished: int) -> None:
        """As a stage begins or resumes."""

    def before_steps(self, first: int, state: TrainState) -> None:
        """Before a dispatch is queued."""

    def after_steps(self, count: int) -> None:
        """Once the devices have finished a dispatch."""

    def needs_state(self, moment: Moment) -> bool:
        """Whether `on_record` may need that step's state, which costs a copy or a wait."""
        return False

    def on_record(self, record: Record, state: TrainState | None) -> None:
        """With each line of the log, a little after its step."""

    def close(self) -> None:
        """However the loop ends."""


class ProgressBar(Callback):
    def __init__(self) -> None:
        self._bar, self._shown = tqdm(disable=True), dict[str, str]()

    def on_stage(self, steps: range, finished: int) -> None:
        self.close()
        is_watched = sys.stderr.isatty() or "ipykernel" in sys.modules
        self._bar = tqdm(
            initial=finished - steps.start,
            total=len(steps),
            unit="step",
            mininterval=0.2 if is_watched else 30,  # Keeps a job's log file short.
            maxinterval=60,
            dynamic_ncols=True,
        )

    def after_steps(self, count: int) -> None:
        self._bar.update(count)

    def on_record(self, record: Record, state: TrainState | None) -> None:
        for name, style in _SHOWN.items():
            if name in record:
                label = name.replace("rows_per_second", "examples/s")
                self._shown[label] = format(record[name], style)
        self._bar.set_postfix(self._shown, refresh=False)

    def close(self) -> None:
        self._bar.close()
