"""Stores of images: files, and the cells of a table."""

import functools
import os
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from hyperspace_jax.io import files
from hyperspace_jax.tables import splits

Where = Callable[[int], str]  # The row of a table that lists an image.
_KEY_BYTES = 2048


class Files:
    """A store of the files at these paths below `root`."""

    def __init__(self, root: Path, paths: Sequence[str], where: Where | None = None) -> None:
        self._root, self._paths, self._where = root, paths, where

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, position: int) -> bytes:
        return self.path(position).read_bytes()

    def name(self, position: int) -> str:
        return str(self.path(position)) + (f" ({self._where(position)})" if self._where else "")

    def key(self, position: int) -> bytes:
        """train/cat/1.png and test/cat/1.png may have one size, so a split's name counts too."""
        *above, _, _ = parts = ("", *self.path(position).parts)
        split = next((name for name in above[:-4:-1] if splits.WORD.search(name.lower())), "")
        return as_name("/".join([split, *parts[-2:], str(self._sizes[position])])).encode()

    def signature(self) -> bytes:
        return self._sizes.tobytes()

    @functools.cached_property
    def _sizes(self) -> np.ndarray:
        paths = map(self.path, range(len(self)))
        return np.array([files.size_of(path) if path.exists() else -1 for path in paths])

    def path(self, position: int) -> Path:
        path = self._paths[position]
        return self._root / path if files.is_local(path) else files.any_path(path)


class Cells:
    """A store of an Arrow column of `{bytes, path}`, which may be mapped from a disk."""

    def __init__(self, cells: pa.ChunkedArray, folder: Path, where: Where) -> None:
        self._cells, self._chunks, self._folder, self._where = cells, cells.chunks, folder, where
        self._starts = np.cumsum([0, *map(len, self._chunks)])

    def __len__(self) -> int:
        return len(self._cells)

    def __getitem__(self, position: int) -> bytes:
        return bytes(self._content(position))

    def name(self, position: int) -> str:
        return f"in {self._where(position)}"

    def key(self, position: int) -> bytes:
        """Paths may be absent or repeat. A photograph is known by its size and its middle."""
        content = self._content(position)
        start = (len(content) - _KEY_BYTES) // 2 if len(content) > 2 * _KEY_BYTES else None
        return b"%d " % len(content) + content[start : start and start + _KEY_BYTES]

    def signature(self) -> bytes:
        stored = pc.struct_field(self._cells, "bytes")
        if pa.types.is_null(stored.type):
            return b""
        return pc.binary_length(stored).fill_null(-1).to_numpy().astype("<i8").tobytes()

    def _content(self, position: int) -> memoryview:
        chunk = np.searchsorted(self._starts, position, side="right") - 1
        cell = self._chunks[chunk][position - self._starts[chunk]]
        if cell["bytes"].is_valid:
            return memoryview(cell["bytes"].as_buffer())
        return memoryview((self._folder / cell["path"].as_py()).read_bytes())


def as_name(path: str) -> str:
    """Text that any table can hold, and that matches what people type."""
    return unicodedata.normalize("NFC", os.fsencode(path).decode(errors="backslashreplace"))


def as_names(paths: Sequence[str]) -> np.ndarray:
    return np.array([as_name(path) for path in paths])
