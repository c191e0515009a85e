"""Reading and writing `.npz` archives, without ever pickling."""

import contextlib
import os
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np

from hyperspace_jax.errors import UserError
from hyperspace_jax.io import files

_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    tokenize.TokenError,
    EOFError,
    MemoryError,
    OSError,
    RuntimeError,
    ValueError,
)


def write(path: Path, arrays: Mapping[str, Any]) -> None:
    files.make_folder(path.parent)
    with files.replacing(path) as scratch, scratch.open("wb") as file:
        np.savez(file, **arrays)


def read_single(path: Path) -> np.ndarray:
    """The array of an `.npy` file."""
    with files.opened(path) as file:
        _check_fits(files.size_of(path), str(path))
        try:
            return np.lib.format.read_array(file, allow_pickle=False)
        except _DAMAGE as error:
            raise UserError(
                f"{path} is damaged, or holds Python objects ({error}). Write numbers to it with "
                "numpy.save."
            ) from error


def _check_fits(size: int, what: str) -> None:
    """Checking and splitting an array copies it once."""
    if os.name != "posix":
        return
    most = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 2
    if size > most:
        raise UserError(
            f"{what} has {size / 2**30:.1f} GiB, and an array may take half of this machine's "
            f"memory, {most / 2**30:.1f} GiB. Use fewer rows, or give images as a folder."
        )


class Archive(Mapping[str, np.ndarray]):
    """The arrays of an `.npz` file, each read when it is asked for. Use it in a `with`."""

    def __init__(self, path: files.PathLike) -> None:
        self._path = path
        try:
            with files.reading(path):
                source: Any = path if files.is_local(path) else files.opened(path)
                self._arrays = np.lib.npyio.NpzFile(source, allow_pickle=False)
        except UserError:
            raise
        except _DAMAGE as error:
            raise UserError(
                f"{path} is damaged, or is not an .npz archive. Copy it again, or write it with "
                "numpy.savez."
            ) from error

    def __getitem__(self, name: str) -> np.ndarray:
        with contextlib.suppress(KeyError):
            size = self._arrays.zip.getinfo(f"{name}.npy").file_size  # type: ignore[union-attr]
            _check_fits(size, f'{self._path}: "{name}"')
        try:
            return np.asarray(self._arrays[name])
        except _DAMAGE as error:
            if "allow_pickle" in str(error):
                raise UserError(
                    f'{self._path}: "{name}" holds Python objects, and loading those could run '
                    "code. Save it as numbers, or as text with .astype(str)."
                ) from error
            raise UserError(
                f'{self._path}: "{name}" is damaged ({error}). Copy or write the file again.'
            ) from error

    def __contains__(self, name: object) -> bool:
        return name in self._arrays.files  # A mapping's own test would read the array.

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays.files)

    def __len__(self) -> int:
        return len(self._arrays.files)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._arrays.close()
