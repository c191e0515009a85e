"""The typed columns of a data frame (pandas, Polars or Arrow) or of a Parquet or JSONL file."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from hyperspace_jax.errors import UserError
from hyperspace_jax.io import files
from hyperspace_jax.tables import text

Column = Any  # Text or images as an Arrow array, or numbers as NumPy's.
NAME = "The data frame"
SUFFIXES = (".parquet", ".pq", ".jsonl")
MAX_VALUES = 2**29
MAX_BYTES = 2**33
_IMAGE = pa.struct({"bytes": pa.large_binary(), "path": pa.string()})  # As Hugging Face's.


def is_frame(data: object) -> bool:
    return hasattr(data, "columns")


def read(path: files.PathLike) -> Any:
    return _read_lines(path) if str(path).lower().endswith(".jsonl") else _read_parquet(path)


def _read_lines(path: files.PathLike) -> Any:
    from pyarrow import json as arrow_json

    content = text.read_text(path).encode()
    try:
        whole = arrow_json.ReadOptions(block_size=max(len(content), 1))
        return arrow_json.read_json(pa.BufferReader(content), whole)
    except pa.ArrowException as error:
        raise UserError(f"{path}: {error}. Give each line one JSON object.") from error


def _read_parquet(path: files.PathLike) -> Any:
    from pyarrow import parquet

    with files.opened(path) as file:
        try:
            opened = parquet.ParquetFile(file)
            groups = [*map(opened.metadata.row_group, range(opened.num_row_groups))]
            count = sum(g.column(at).num_values for g in groups for at in range(g.num_columns))
            if (size := sum(group.total_byte_size for group in groups)) > MAX_BYTES:
                raise UserError(
                    f"{path} unpacks to {size / 2**30:.1f} GiB, and one Parquet file is read up to "
                    f"{MAX_BYTES // 2**30} GiB. Give its folder, which is streamed."
                )
            if count <= MAX_VALUES:
                return opened.read()
        except (pa.ArrowException, OSError) as error:
            raise UserError(f"{path} is damaged, or is not Parquet. Write it again.") from error
    raise UserError(
        f"{path} has {count:,} values, and Parquet is read up to {MAX_VALUES:,}. Use fewer rows."
    )


def columns_of(frame: Any, source: str) -> Iterator[tuple[str, Column]]:
    """A column of vectors becomes `name[0]`, `name[1]` and so on. A named index is a column."""
    refuse_repeats(names := given_names(frame), source)
    for level in frame.index.names if hasattr(frame, "iloc") else ():
        if level is not None and level not in names:
            yield text.as_cell(level), _typed(np.asarray(frame.index.get_level_values(level)))
    for given in names:
        if are_images(frame[given]):
            yield text.as_cell(given), frame[given]
            continue
        name, values = text.as_cell(given), np.asarray(frame[given])
        if len(values) and isinstance(values[0], dict) and {*values[0]} == {"bytes", "path"}:
            yield name, pa.chunked_array([pa.array(values, _IMAGE)])
            continue
        if values.dtype == object and len(values) and isinstance(values[0], list | np.ndarray):
            values = _stacked(values, f'{source}: column "{name}"')
        if values.ndim == 1:
            yield name, _typed(values)
        else:
            yield from ((f"{name}[{at}]", _typed(part)) for at, part in enumerate(values.T))


def are_images(cells: Any) -> bool:
    is_struct = isinstance(cells, pa.ChunkedArray) and pa.types.is_struct(cells.type)
    return is_struct and {*cells.type.names} == {*_IMAGE.names}


def class_names(frame: Any) -> dict[str, tuple[str, ...]]:
    """The classes of each column that Hugging Face's library has typed as `ClassLabel`."""
    metadata = frame.schema.metadata if isinstance(frame, pa.Table) else None
    features = json.loads((metadata or {}).get(b"huggingface", "{}")).get("info", {})
    found = {}
    for column, feature in (features.get("features") or {}).items():
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel":
            names: list[str] = feature["names"]
            counts = Counter(names)  # ImageNet has two cranes.
            distinct = (n if counts[n] == 1 else f"{n} ({at})" for at, n in enumerate(names))
            found[text.as_name(column)] = tuple(distinct)
    return found


def refuse_repeats(names: Sequence[Any], where: str) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise UserError(f'{where}: two columns are "{repeated[0]}". Rename one.')


def given_names(frame: Any) -> list[Any]:
    return list(getattr(frame, "column_names", frame.columns))


def _stacked(vectors: np.ndarray, where: str) -> np.ndarray:
    length = len(vectors[0])
    for row, vector in enumerate(vectors):
        is_list = isinstance(vector, list | np.ndarray) and len(vector) == length
        if not is_list or (length and isinstance(vector[0], list | np.ndarray)):
            raise UserError(
                f"{where}, row {row}: this is not a list of {length} numbers. Give every row a "
                "flat vector of one length."
            )
    return np.array(vectors.tolist())


def _typed(values: np.ndarray) -> Column:
    if values.dtype == object and {*map(type, values)} in ({int}, {bool}):
        values = np.array(values.tolist())
    if values.dtype.kind in "iufb":
        return values
    cells = [text.as_cell(value).encode(errors="backslashreplace") for value in values]
    return pa.chunked_array([pa.array(cells, pa.large_string())])
