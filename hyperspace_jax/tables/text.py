"""Text files, and single cells as text."""

import json
import unicodedata

from hyperspace_jax.errors import UserError
from hyperspace_jax.io import files

MAX_BYTES = 2**31


def read_text(path: files.PathLike) -> str:
    """From any of Unicode's encodings or Windows-1252, with "\\n" at the ends of lines."""
    from bs4 import UnicodeDammit

    with files.reading(path):
        if (size := files.size_of(files.any_path(path))) > MAX_BYTES:
            raise UserError(
                f"{path} has {size // 2**20} MiB, and tables are read up to {MAX_BYTES // 2**20} "
                "MiB. Save large data as .npz."
            )
    if not (raw := files.read_bytes(files.any_path(path))):
        return ""
    decoded = UnicodeDammit(raw, user_encodings=[json.detect_encoding(raw), "cp1252"])
    content, encoding = decoded.unicode_markup or "", decoded.original_encoding or "utf-8"
    is_guess = decoded.contains_replacement_characters or not encoding.startswith(("utf", "cp1252"))
    if is_guess or "\0" in content:
        raise UserError(f"{path} is not a text file. Save it as CSV or text, in UTF-8.")
    content = content.removesuffix("\x1a").replace("\r\n", "\n").replace("\r", "\n")
    return unicodedata.normalize("NFC", content)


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
