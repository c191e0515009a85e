"""The cells of an Excel workbook, as text. Formulas give their saved values, and never run."""

import contextlib
import warnings
import zipfile

from hyperspace_jax.errors import UserError
from hyperspace_jax.io import files
from hyperspace_jax.tables import text

SUFFIXES = (".xlsx", ".xlsm")
MAX_BYTES = 2**28  # Unpacked, which is about six million numbers.


def read(path: files.PathLike) -> dict[str, list[list[str]]]:
    """The rows of each visible sheet, all of one length."""
    import openpyxl  # Takes a third of a second.

    file = files.opened(path)
    try:
        with file, warnings.catch_warnings(action="ignore"):  # They are about styles.
            size = sum(part.file_size for part in zipfile.ZipFile(file).infolist())
            if size > MAX_BYTES:
                raise UserError(
                    f"{path} unpacks to {size // 2**20} MiB, and workbooks are read up to "
                    f"{MAX_BYTES // 2**20} MiB. Save it as CSV."
                )
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            with contextlib.closing(book):
                shown = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
                for sheet in shown:
                    sheet.reset_dimensions()  # Some programs state a wrong size.
                return {sheet.title: _as_text(list(sheet.values)) for sheet in shown}
    except UserError:
        raise
    except Exception as error:  # openpyxl reports damage with many types.
        raise UserError(
            f"{path} is damaged, has a password, or is not an .xlsx workbook. Save it again as "
            ".xlsx or CSV."
        ) from error


def _as_text(values: list[tuple[object, ...]]) -> list[list[str]]:
    rows = [[text.as_cell(value) for value in row] for row in values]
    for row in rows:
        while row and not row[-1]:
            row.pop()
    width = max(map(len, rows), default=0)
    return [row and row + [""] * (width - len(row)) for row in rows]
