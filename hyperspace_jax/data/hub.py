"""Data sets of Hugging Face's `datasets` library: by name, from a folder, or as its objects."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import compute as pc

from hyperspace_jax import tables
from hyperspace_jax.data import listed
from hyperspace_jax.errors import UserError, extra, listing
from hyperspace_jax.io import files
from hyperspace_jax.tables import frames, splits, tabular, text
from hyperspace_jax.tables.column_spec import ColumnSpec

PREFIX = "hf:"
_SAVED = ("dataset_dict.json", "state.json")  # `save_to_disk` writes one of these.


class UnavailableError(UserError):
    """The data set cannot be had here."""


def parts_of(name: str) -> tuple[str, str | None, str | None]:
    """The repository, the config and the split, from hf:OWNER/NAME[:CONFIG[:SPLIT]]."""
    repository, config, split = (*name.removeprefix(PREFIX).split(":", 2), "", "")[:3]
    return repository, config or None, split or None


def portable_name(name: str) -> str:
    """The library opens a folder of that name if there is one, and so would depend on the place."""
    repository, colon, rest = name.removeprefix(PREFIX).partition(":")
    is_folder = repository and files.any_path(repository).is_dir()
    return f"{PREFIX}{files.any_path(repository)}{colon}{rest}" if is_folder else name


def holds_a_data_set(paths: list[str]) -> bool:
    return any(path in _SAVED or path.endswith(".parquet") for path in paths)


def is_data_set(data: object) -> bool:
    parts = [*data.values()] if isinstance(data, Mapping) else [data]
    return bool(parts) and all(hasattr(part, "with_format") for part in parts)


def library() -> Any:
    return extra("datasets", "datasets", "A data set of Hugging Face's")


def load(name: str) -> Any:
    """Downloads what the library's cache lacks, and maps the rest from there."""
    (repository, config, split), datasets = parts_of(name), library()
    if "/" not in repository:
        raise UserError(f"{name} has no owner. Write it as {PREFIX}OWNER/NAME.")
    try:
        if any(Path(repository, file).is_file() for file in _SAVED):
            saved = datasets.load_from_disk(repository)
            return saved[split] if split else saved
        return datasets.load_dataset(repository, config, split=split)
    except Exception as error:  # The library, the hub's client and its HTTP library have many.
        reason = " ".join(str(error).split())[:300].rstrip(".")
        raise UnavailableError(
            f"{name} cannot be loaded ({type(error).__name__}: {reason}). Check the name and the "
            f"network, and write any config as {PREFIX}OWNER/NAME:CONFIG. With no network, copy "
            "its repository from another machine, and give that folder."
        ) from error


def read(name: str, labels: tabular.Labels, column_spec: ColumnSpec) -> dict[str, Any]:
    return arrays_of(load(name), name, labels, column_spec)


def arrays_of(
    data: Any, source: str, labels: tabular.Labels, column_spec: ColumnSpec
) -> dict[str, Any]:
    """The unchecked arrays of a `Dataset` or a `DatasetDict`. Images stay where they are."""
    parts = dict(data) if isinstance(data, Mapping) else {"": data}
    found: dict[str, tables.Table] = {}
    withheld, unused = False, []
    for name, part in parts.items():
        place = f'{source}, split "{name}"' if name else source
        split = splits.named(name) if len(parts) > 1 else "train"
        if split is None or split in found:
            unused.append(name)
        elif _lacks_labels(table := _as_arrow(part, place)) and split == "test":
            withheld = True
            unused.append(name)
        else:
            found[split] = tables.of_frame(table, place)
    if not found:
        raise UserError(
            f"{source} has the splits {listing(parts)}, and none is train, validation or test. "
            f"Choose one, as in {PREFIX}OWNER/NAME:CONFIG:SPLIT."
        )
    if withheld and "val" in found:  # As ImageNet's are.
        found["test"] = found.pop("val")
    if unused:
        instead = " The validation split is the test split." * (withheld and "test" in found)
        message = f"{source}: left out {listing(unused)}, which is no usual split with labels."
        warnings.warn(message + instead, stacklevel=2)
    return listed.read_splits(found, labels, column_spec)


def _as_arrow(data: Any, place: str) -> pa.Table:
    if not hasattr(data, "__len__"):
        raise UserError(
            f"{place} can only be iterated, and batches need any example at any time. Load it "
            "without streaming=True. It then stays on the disk, and is read as it is needed."
        )
    if data.format["type"] == "custom":
        raise UserError(
            f"{place} has a transform, which would not be applied. Use its map method instead, or "
            "remove the transform with reset_format()."
        )
    table = data.with_format("arrow")[:]
    if any(map(frames.are_images, table.columns)):  # Boxes and the like are of no use here.
        nested = [field.name for field in table.schema if pa.types.is_nested(field.type)]
        table = table.drop_columns([name for name in nested if not frames.are_images(table[name])])
    return table.replace_schema_metadata(data.features.arrow_schema.metadata)


def _lacks_labels(table: pa.Table) -> bool:
    names = frames.class_names(table)
    typed = [name for name in table.column_names if text.as_name(name) in names]
    return any(pc.max(table[name]).as_py() in (-1, None) for name in typed)
