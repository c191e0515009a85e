"""Output folders that say what was asked of them, so that nothing else overwrites them."""

from pathlib import Path
from typing import Any

from hyperspace_jax.errors import UserError, listing
from hyperspace_jax.io import files

VERSIONS = {"comparison": 1, "evaluation": 1}
_NOT_OURS = ("run.json", "results.json", "detectors", "plots")  # Unless the record says so.


def claimed(out: files.PathLike, kind: str, asked: dict[str, Any]) -> Path:
    folder = files.local_path(out)
    record = folder / f"{kind}.json"
    if record.exists():
        stored = files.read_json(record)
        files.check_stamp(stored, record, kind, VERSIONS[kind])
        if changed := [name for name, value in asked.items() if stored.get(name) != value]:
            raise UserError(
                f"{folder} holds another {kind}: its {listing(changed)} differs. Choose a new "
                "folder."
            )
    elif taken := [name for name in _NOT_OURS if (folder / name).exists()]:
        raise UserError(f"{folder} already has {listing(taken)}. Choose a new folder.")
    files.make_folder(folder)
    files.write_json(record, files.stamp(kind, VERSIONS[kind]) | asked)
    return folder
