"""Text files that name pairs of images: LFW's and SLLFW's lists, and plain tables."""

import dataclasses
from pathlib import Path, PurePosixPath

import numpy as np

from hyperspace_jax import tables
from hyperspace_jax.data import given_pairs
from hyperspace_jax.errors import UserError
from hyperspace_jax.metrics.verification import consecutive_folds
from hyperspace_jax.tables import text

Lines = list[tuple[int, list[str]]]


@dataclasses.dataclass(frozen=True)
class PairList:
    paths: list[tuple[str, str]]  # Below the images' folder. LFW's have no suffix.
    same: np.ndarray
    folds: np.ndarray | None
    lines: list[int]
    unsure: int = 0


def read(path: Path) -> PairList:
    if tables.is_binary(path):
        return _table(tables.read_table(path, required=given_pairs.COLUMNS))
    if table := tables.read_if_it_has(path, given_pairs.COLUMNS):
        return _table(table)
    numbered = enumerate(text.read_text(path).splitlines(), start=1)
    lines = [(at, _cells(line)) for at, line in numbered if line.strip(" \t,;")]
    if lines and len(lines[0][1]) <= 2 and all(map(str.isdecimal, lines[0][1])):
        return _lfw(path, lines)
    if lines and all(len(cells) == 1 and "/" in cells[0] for _, cells in lines):
        return _two_lines_a_pair(path, lines)
    raise UserError(
        f"{path} is not a list of pairs. Give LFW's form, which starts with the numbers of folds "
        "and pairs; SLLFW's, with a PERSON/IMAGE per line; or a table with the header first, "
        "second, linked."
    )


def _cells(line: str) -> list[str]:
    mark = next((mark for mark in "\t,;" if mark in line), None)
    return [cell.strip() for cell in line.split(mark) if cell.strip()]


def _lfw(path: Path, lines: Lines) -> PairList:
    (_, header), *body = lines
    *folds, half = map(int, header)  # The development lists give no folds.
    if len(body) != (expected := 2 * half * (folds or [1])[0]) or not body:
        raise UserError(
            f"{path} announces {expected} pairs in its first line, but lists {len(body)}. Copy "
            "it again, or correct that line."
        )
    paths = []
    for number, cells in body:
        ends = [cells[:2], [cells[0], cells[-1]] if len(cells) == 3 else cells[2:]]
        if len(cells) not in (3, 4) or not all(image.isdecimal() for _, image in ends):
            raise UserError(
                f"{path}, line {number} is neither NAME 1 2 nor NAME 1 OTHER 2. Correct it."
            )
        first, second = (f"{name}/{name}_{int(image):04d}" for name, image in ends)
        paths.append((first, second))
    fold_of = np.arange(len(paths)) // (2 * half) if folds and folds[0] > 1 else None
    return PairList(paths, _in_one_folder(paths), fold_of, [number for number, _ in body])


def _two_lines_a_pair(path: Path, lines: Lines) -> PairList:
    if len(lines) % 2:
        raise UserError(f"{path}, line {lines[-1][0]} has no partner. Give two lines per pair.")
    names = [cells[0] for _, cells in lines]
    paths = list(zip(names[::2], names[1::2], strict=True))
    same = _in_one_folder(paths)
    return PairList(paths, same, consecutive_folds(same), [at for at, _ in lines[::2]])


def _in_one_folder(paths: list[tuple[str, str]]) -> np.ndarray:
    return np.array([PurePosixPath(a).parent == PurePosixPath(b).parent for a, b in paths])


def _table(table: tables.Table) -> PairList:
    words = table.column("linked")
    verdicts = [given_pairs.verdict(word, table.where(row)) for row, word in enumerate(words)]
    kept = [row for row, verdict in enumerate(verdicts) if verdict is not None]
    labelled = table.take(kept)
    ends = ([cell.replace("\\", "/") for cell in labelled.text(end)] for end in ("first", "second"))
    folds = np.array(labelled.text("fold")) if "fold" in table.columns else None
    same = np.array([verdicts[row] for row in kept], bool)
    unsure = len(verdicts) - len(kept)
    return PairList(list(zip(*ends, strict=True)), same, folds, list(labelled.lines), unsure)
