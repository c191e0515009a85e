"""Text files, in the encodings that people and spreadsheets save."""

import codecs
import io
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from hyperspace_jax.errors import UserError
from hyperspace_jax.io import files

MAX_BYTES = 2**31
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_text(path: files.PathLike) -> str:
    return "".join(lines(path))


def lines(path: files.PathLike) -> Iterator[str]:
    """One at a time, each ending in "\\n" whatever the file has."""
    with files.reading(path), _opened(files.any_path(path)) as file:
        for line in file:
            yield unicodedata.normalize("NFC", line.removesuffix("\x1a"))


def _opened(path: Path) -> io.TextIOWrapper:
    encoding = _encoding(path)
    return io.TextIOWrapper(files.opened(path), encoding)


def _encoding(path: Path) -> str:
    if (size := files.size_of(path)) > MAX_BYTES:
        raise UserError(
            f"{path} has {size // 2**20} MiB, and tables are read up to {MAX_BYTES // 2**20} MiB. "
            "Save large data as .npz."
        )
    with files.opened(path) as file:
        start = file.read(4)
    marked = [encoding for mark, encoding in _MARKS if start.startswith(mark)]
    if not marked and b"\0" in start[:2]:
        marked = ["utf-16-be" if start[0] == 0 else "utf-16-le"]
    for encoding in marked[:1] or ["utf-8-sig", "cp1252"]:
        try:
            with io.TextIOWrapper(files.opened(path), encoding) as text:
                if not any("\0" in part for part in iter(lambda: text.read(2**20), "")):
                    return encoding
        except UnicodeDecodeError:
            continue
    raise UserError(f"{path} is not a text file. Save it as CSV or text, in UTF-8.")


def trimmed(cell: str) -> str:
    return cell.strip().strip("\ufeff\u200b")


def as_name(cell: object) -> str:
    """A column's name in the form in which names are compared."""
    return as_cell(cell).casefold()


def as_cell(value: object) -> str:
    """A typed value as a CSV file would hold it. A missing one is blank."""
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**63:
        value = int(value)
    cell = str(value)
    if not isinstance(value, str) and cell in ("None", "nan", "<NA>", "NaT"):
        return ""
    return unicodedata.normalize("NFC", trimmed(cell))
