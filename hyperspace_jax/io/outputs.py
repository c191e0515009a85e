"""Folders of results. Each says what was asked of it, so that nothing else overwrites it."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from hyperspace_jax.errors import UserError, listing
from hyperspace_jax.io import files

VERSIONS = {"clustering": 1, "comparison": 1, "evaluation": 1, "graph": 1}
OUTPUTS = ("results.json", "detectors", "plots")
_TABLES = {"train": "clusters.csv", "val": "clusters_val.csv", "test": "clusters_test.csv"}
CLUSTER_OUTPUTS = ("clusters.npz", "contradictions.csv", *_TABLES.values())


class OutputFolder:
    """Where evaluators write, for a run or for bare embeddings."""

    def __init__(self, path: files.PathLike) -> None:
        self.path = files.any_path(path)
        # The results are written last, as the mark of finished work.
        self.results_path, self.detectors_path, self.plots_path = (self.path / n for n in OUTPUTS)
        self.clusters_path, self.contradictions_path = (self.path / n for n in CLUSTER_OUTPUTS[:2])

    def table_path(self, split: str) -> Path:
        """Where the cluster of each example of "train", "val" or "test" goes."""
        return self.path / _TABLES[split]

    def results(self) -> dict[str, float] | None:
        return files.read_json(self.results_path) if self.results_path.exists() else None


def refuse_taken(folder: Path, names: Iterable[str], owner: str) -> None:
    """Refuses to overwrite these files in a folder that has no record of being `owner`'s."""
    if taken := [name for name in names if (folder / name).exists()]:
        raise UserError(
            f"{folder} is not {owner} folder, but already has {listing(taken)}. Choose a new one."
        )


def check_replaceable(path: Path, pattern: str, kind: str) -> None:
    """A file is replaced only if it starts as the regular expression says that ours do."""
    if path.exists() and not re.match(pattern.encode(), files.read_bytes(path)):
        raise UserError(f"{path} exists, and is not {kind}. Remove it, or choose another name.")


def check_page(path: Path, start: str, kind: str) -> None:
    if path.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"{path} would be an .html file. Give it a name that ends so.")
    check_replaceable(path, re.escape(start), kind)


def claimed(
    out: files.PathLike, kind: str, asked: dict[str, Any], further: Iterable[str] = ()
) -> OutputFolder:
    folder = files.any_path(out)
    record = folder / f"{kind}.json"
    if record.exists():
        stored = files.read_stamped(record, kind, VERSIONS[kind])
        if changed := [name for name, value in asked.items() if stored.get(name) != value]:
            raise UserError(
                f"{folder} holds another {kind}: its {listing(changed)} differs. Choose a new "
                "folder."
            )
    else:
        refuse_taken(
            folder,
            ("run.json", *OUTPUTS, *CLUSTER_OUTPUTS * (kind == "clustering"), *further),
            f"this {kind}'s",
        )
    files.make_folder(folder)
    files.write_json(record, files.stamp(kind, VERSIONS[kind]) | asked)
    return OutputFolder(folder)
