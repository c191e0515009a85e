"""What a user has said of a table's columns, and what the training table had."""

import dataclasses
from collections.abc import Sequence
from typing import Self

from hyperspace_jax.errors import UserError, require
from hyperspace_jax.registry import values

EMPTY_CELLS = ("drop", "fill")


@dataclasses.dataclass(frozen=True)
class ColumnSpec:
    label: str | None = None
    id: str | None = None
    ignored: tuple[str, ...] = ()
    empty_cells: str | None = None  # One of `EMPTY_CELLS`. None refuses them.
    input: str | None = None  # The texts, or the images. None finds any by its name and content.
    inherited: tuple[str | None, ...] = ()  # Names that a run was given. New data may lack them.
    features: tuple[str, ...] = ()  # Those that were trained on. Other columns are passed over.
    means: tuple[float, ...] = ()  # Of those, over the training examples.
    as_released: bool = False  # For a run of the first release, which typed and chose otherwise.
    is_legacy: bool = False  # For a run of version 1, whose data is read and split as it was then.

    @classmethod
    def given(
        cls,
        label: str | None,
        id: str | None,
        ignored: Sequence[str],
        empty_cells: str | None,
        input: str | None = None,
    ) -> Self:
        require(empty_cells in (None, *EMPTY_CELLS), "empty_cells", empty_cells, "drop or fill")
        ignored = values.coerce("ignore_columns", ignored, tuple[str, ...])
        return cls(label, id, ignored, empty_cells, input)

    def after(self, earlier: "ColumnSpec") -> "ColumnSpec":
        """Fills in any choice that is not made here from the training table's, `earlier`."""
        if self.empty_cells == "fill" and not earlier.means:
            raise UserError(
                "Empty cells cannot be filled, since no means of a training table were kept. Pass "
                "--empty-cells drop, or fill them in yourself."
            )
        inherited = [getattr(earlier, n) for n in ("label", "id", "input") if not getattr(self, n)]
        return dataclasses.replace(
            earlier,
            label=self.label or earlier.label,
            id=self.id or earlier.id,
            input=self.input or earlier.input,
            ignored=(*earlier.ignored, *self.ignored),
            empty_cells=self.empty_cells or earlier.empty_cells,
            inherited=(*inherited, *earlier.ignored, earlier.empty_cells),
        )

    def keeping_rows(self) -> "ColumnSpec":
        """A copy that refuses empty cells and drops no row, for a caller that needs every row."""
        return dataclasses.replace(self, empty_cells=None) if self.empty_cells == "drop" else self

    @property
    def named(self) -> list[tuple[str, str]]:
        """The columns that the table must have, each with its flag."""
        flags = [("--label-column", self.label), ("--id-column", self.id)]
        flags += [("--input-column", self.input)]
        flags += [("--ignore-columns", name) for name in self.ignored]
        return [(flag, name) for flag, name in flags if name and name not in self.inherited]

    def refuse(self, source: str) -> None:
        is_asked = self.empty_cells not in (None, *self.inherited)
        for flag, _ in [*self.named, *[("--empty-cells", "")] * is_asked]:
            raise UserError(f"{flag} has no effect, since {source} is not a table. Leave it out.")


DEFAULT_COLUMNS = ColumnSpec()
