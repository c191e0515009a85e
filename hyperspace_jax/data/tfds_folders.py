"""Where TFDS data sets lie, on a disk or in a bucket."""

import os
import re
from pathlib import Path

from hyperspace_jax.io import files

LAST_FILE = "features.json"  # A folder that has it is whole.


def root_of(tfds_dir: str | None) -> Path:
    return files.any_path(tfds_dir or os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets")


def find(name: str, root: Path) -> Path | None:
    """The newest prepared version. TFDS's own look-up may ask its cloud bucket first."""
    base, _, version = name.partition(":")
    folder = root / base
    files.refresh(folder)  # Another host may have prepared it since we last looked.
    if (metadata := folder / ".config" / "metadata.json").exists():
        folder /= files.read_json(metadata).get("default_config_name", "")
    if not folder.exists():
        return None
    versions = [
        found.parent
        for found in folder.glob(f"{version or '*'}/{LAST_FILE}")
        if re.fullmatch(r"\d+\.\d+\.\d+", found.parent.name)
    ]
    return max(versions, key=lambda path: tuple(map(int, path.name.split("."))), default=None)
