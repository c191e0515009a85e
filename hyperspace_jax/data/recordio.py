"""MXNet's RecordIO files, in which CASIA-WebFace and MS1Mv2 are distributed.

`NAME.idx` has a key and an offset per line. At that offset in `NAME.rec` come a magic number, a
length, and that many bytes: a header with the label, then an encoded image.
"""

import os
import struct
import weakref
from pathlib import Path
from typing import Any

import numpy as np

from hyperspace_jax.data import cache
from hyperspace_jax.data.images import Images
from hyperspace_jax.errors import UserError
from hyperspace_jax.io import files

_MAGIC = struct.pack("<I", 0xCED7230A)
_FRAME = struct.Struct("<4sI")  # The magic number; 3 bits on continuation, and 29 of length.
_HEADER = struct.Struct("<IfQQ")  # How many labels follow, the label if none does, and two ids.
_LENGTH_BITS = 29
_MIN_IMAGE_BYTES = 16


class Records:
    """A store of the images at these offsets."""

    def __init__(self, path: Path, keys: np.ndarray, offsets: np.ndarray) -> None:
        self._path, self._keys, self._offsets = path, keys, offsets
        with files.reading(path):
            self._file = os.open(cache.local_copy(path), os.O_RDONLY)
        weakref.finalize(self, os.close, self._file)

    def __len__(self) -> int:
        return len(self._offsets)

    def __getitem__(self, position: int) -> bytes:
        offset, parts = int(self._offsets[position]), []
        while True:  # A record is cut wherever its content holds the magic number.
            continuation, length = self._frame(position, self._read(position, offset, _FRAME.size))
            parts.append(self._read(position, offset + _FRAME.size, length))
            offset += _FRAME.size + length + -length % 4
            if continuation in (0, 3):
                record = _MAGIC.join(parts)
                return record[_HEADER.size + 4 * _HEADER.unpack_from(record)[0] :]

    def label(self, position: int) -> float | None:
        """None for a record with no image: face sets list their people in such records."""
        offset = int(self._offsets[position])
        start = self._read(position, offset, _FRAME.size + _HEADER.size)
        continuation, length = self._frame(position, start)
        count, label, _, _ = _HEADER.unpack_from(start, _FRAME.size)
        if not count:
            return label
        if not continuation and length - _HEADER.size - 4 * count < _MIN_IMAGE_BYTES:
            return None
        return struct.unpack("<f", self._read(position, offset + len(start), 4))[0]

    def name(self, position: int) -> str:
        return f"in record {self._keys[position]} of {self._path}"

    def key(self, position: int) -> bytes:
        return f"{self._path.name} {self._keys[position]} {self._offsets[position]}".encode()

    def signature(self) -> bytes:
        return self._offsets.tobytes()

    def _frame(self, position: int, start: bytes) -> tuple[int, int]:
        magic, word = _FRAME.unpack_from(start)
        if magic != _MAGIC:
            raise self._damaged(position)
        return divmod(word, 2**_LENGTH_BITS)

    def _read(self, position: int, offset: int, length: int) -> bytes:
        content = os.pread(self._file, length, offset) if offset >= 0 else b""
        if len(content) < length:
            raise self._damaged(position)
        return content

    def _damaged(self, position: int) -> UserError:
        return UserError(
            f"{self._path} does not hold record {self._keys[position]} where its .idx file says. "
            "It is cut short, or the two files do not belong together. Copy both again."
        )


def is_there(path: Path) -> bool:
    return (path / "train.rec").is_file() or (path.suffix.lower() == ".rec" and path.is_file())


def read(path: Path) -> dict[str, Any]:
    """Reads one file as training examples, or a folder's `train.rec`, `val.rec` and `test.rec`."""
    if not path.is_dir():
        return _split(path, "train")
    found = [rec for rec in (path / f"{s}.rec" for s in ("train", "val", "test")) if rec.is_file()]
    return {name: part for rec in found for name, part in _split(rec, rec.stem).items()}


def _split(path: Path, split: str) -> dict[str, Any]:
    keys, offsets = _index(path.with_suffix(".idx"))
    records = Records(path, keys, offsets)
    records[int(offsets.argmax())]  # A download that broke off shows here, and not hours later.
    labels = np.array([records.label(position) for position in range(len(records))], float)
    kept = np.flatnonzero(~np.isnan(labels))
    parts = {"x": Images(records, kept), "y": labels[kept], "id": keys[kept]}
    return {f"{name}_{split}": part for name, part in parts.items()}


def _index(path: Path) -> tuple[np.ndarray, np.ndarray]:
    try:
        keys, offsets = np.array(files.read_bytes(path).split(), np.int64).reshape(-1, 2).T
        if not len(keys):
            raise ValueError
    except UserError:
        raise
    except (ValueError, OverflowError) as error:
        raise UserError(
            f"{path} is not a list of keys and offsets. Copy it again, with its .rec file."
        ) from error
    order = np.argsort(offsets, kind="stable")  # So that the labels are read in one pass.
    return keys[order], offsets[order]
