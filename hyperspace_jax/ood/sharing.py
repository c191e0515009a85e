"""The one file of training embeddings that the detectors of a folder share. Internal.

Its name comes from its content, so fitting more detectors to other embeddings spoils no earlier
ones. It is an `.npy` file, so that every `.npz` file there is still a detector.
"""

import hashlib
import re
from pathlib import Path

import numpy as np

from hyperspace_jax.errors import UserError
from hyperspace_jax.io import files, npz


def digest_of(features: np.ndarray) -> str:
    digest = hashlib.sha256(f"{features.dtype} {features.shape}".encode())
    digest.update(np.ascontiguousarray(features).data)
    return digest.hexdigest()


def path_in(folder: Path, digest: str) -> Path:
    return folder / f"embeddings-{digest[:16]}.npy"


def write(folder: Path, features: np.ndarray, digest: str) -> None:
    files.make_folder(folder)
    with files.replacing(path_in(folder, digest)) as scratch, scratch.open("wb") as file:
        np.save(file, features)


def read(detector_path: Path, digest: str) -> np.ndarray:
    """The embeddings that the detector in this file was fitted to."""
    if not re.fullmatch("[0-9a-f]{64}", digest):  # Or the file could name any other path.
        raise UserError(f"{detector_path} is damaged. Restore it from a copy.")
    path = path_in(detector_path.parent, digest)
    if not path.exists():
        raise UserError(
            f"{detector_path} needs the training embeddings in {path.name}, which is not beside "
            "it. Copy that file too. For a detector that stands alone, load it in its first "
            "folder and save it anew."
        )
    features = npz.read_single(path)
    if digest_of(features) != digest:
        raise UserError(
            f"{path} has changed since {detector_path.name} was saved. Restore it from a copy."
        )
    return features
