"""Which examples a network has trained on, by a 64-bit hash of each."""

import dataclasses
import functools
import hashlib
import json
from pathlib import Path
from typing import Self

import numpy as np

from hyperspace_jax.data.images import Images
from hyperspace_jax.data.texts import Texts
from hyperspace_jax.errors import UserError
from hyperspace_jax.geometry.numerics import row_keys
from hyperspace_jax.io import files, npz

FORMAT_VERSION = 1


def _no_keys() -> np.ndarray:
    return np.zeros(0, np.uint64)


@dataclasses.dataclass(frozen=True, eq=False)
class TrainedOn:
    own: np.ndarray = dataclasses.field(default_factory=_no_keys)
    inherited: np.ndarray = dataclasses.field(default_factory=_no_keys)  # Through `init_from`.
    test_digest: str = ""  # Of the test split that the run has, with any few repeats.

    @functools.cached_property
    def keys(self) -> np.ndarray:
        return np.union1d(self.own, self.inherited)

    def among(self, keys: np.ndarray) -> np.ndarray:
        """Which of these examples are to be kept from a test split."""
        return np.isin(keys, self.keys) & (digest_of(keys) != self.test_digest)

    def save(self, path: Path) -> None:
        header = files.stamp("trained_on", FORMAT_VERSION) | {"test_digest": self.test_digest}
        arrays = {"own": self.own, "inherited": self.inherited}
        npz.write(path, {"header": np.array(json.dumps(header)), **arrays})

    @classmethod
    def load(cls, path: Path) -> Self:
        with npz.Archive(path) as archive:
            try:
                header = json.loads(str(archive["header"]))
                files.check_stamp(header, path, "trained_on", FORMAT_VERSION)
                return cls(archive["own"], archive["inherited"], header["test_digest"])
            except (KeyError, json.JSONDecodeError) as error:
                raise UserError(f"{path} is damaged. Restore it from a copy.") from error


def keys_of(inputs: np.ndarray | Images | Texts) -> np.ndarray:
    """Stored images are known by their names and sizes, so that none is decoded."""
    if not isinstance(inputs, Images | Texts):
        return row_keys(inputs)
    names = inputs.each_key()
    return np.frombuffer(b"".join(hashlib.blake2b(n, digest_size=8).digest() for n in names), "<u8")


def digest_of(keys: np.ndarray) -> str:
    return hashlib.sha256(np.sort(keys).tobytes()).hexdigest()
