"""A benchmark's images, found and checked before any is embedded."""

import dataclasses
import functools
import warnings
from collections.abc import Callable
from pathlib import Path, PurePosixPath

import numpy as np

from hyperspace_jax.data import folders, known
from hyperspace_jax.data.faces import bins, pair_lists
from hyperspace_jax.data.image_files import Files, as_name
from hyperspace_jax.data.images import Images, Listed
from hyperspace_jax.errors import UserError, listing
from hyperspace_jax.io import files
from hyperspace_jax.metrics.verification import checked_pairs, consecutive_folds
from hyperspace_jax.tables.inputs import is_image

Frame = Callable[[Images], Images]  # Gives images the network's shape.


@dataclasses.dataclass(frozen=True)
class Pairs:
    images: Images
    rows: np.ndarray  # [pairs, 2], into the images.
    same: np.ndarray
    folds: np.ndarray
    people: frozenset[str]  # As far as the files name them.


@dataclasses.dataclass(frozen=True)
class People:
    images: Images
    labels: np.ndarray


def read_pairs(path: Path, folder: Path | None, frame: Frame) -> Pairs:
    """Reads a `.bin` file, or a list whose images are in `folder` or else beside it."""
    _require(path)
    if path.suffix.lower() == ".bin":
        encoded, same = bins.read(path)
        images, folds = Images.of(Listed(encoded, str(path))), consecutive_folds(same)
        indices, people = np.arange(len(encoded)), frozenset[str]()
    else:
        listed = pair_lists.read(path)
        if listed.unsure:
            warnings.warn(f"{path}: skipped {listed.unsure} pairs with no verdict.", stacklevel=2)
        names, indices = np.unique(np.array(listed.paths, str).ravel(), return_inverse=True)
        found = _files(names.tolist(), folder or path.parent)
        if missing := [at for at, index in enumerate(indices) if not found[index]]:
            raise UserError(
                f"{path}, line {listed.lines[missing[0] // 2]}: there is no image "
                f"{names[indices[missing[0]]]} in {folder or path.parent} ({found.count('')} of "
                f"{len(names)} are missing). Name the images' folder with --images or faces.images."
            )
        images = Images.of(Files(folder or path.parent, found))
        same, folds = listed.same, listed.folds
        people = frozenset(PurePosixPath(name).parent.name for name in names) - {""}
    same, folds = checked_pairs(same, folds, str(path))
    return Pairs(frame(images), indices.reshape(-1, 2), same, folds, people)


def read_people(gallery: Path, probes: Path, frame: Frame) -> tuple[People, People]:
    listed, asked = (folders.by_class(_require(path)) for path in (gallery, probes))
    if strangers := sorted(set(asked[1].tolist()) - set(listed[1].tolist())):
        raise UserError(
            f"{probes} has people who are not in {gallery}: {listing(strangers)}. Give each a "
            "folder of the same name there, or remove them."
        )
    return People(frame(listed[0]), listed[1]), People(frame(asked[0]), asked[1])


def _require(path: Path) -> Path:
    if not path.exists():
        raise UserError(f"{path} does not exist. {known.how_to_get(path) or 'Check the path.'}")
    return path


def _files(names: list[str], root: Path) -> list[str]:
    """The path of each, or "". Lists often give no suffix, or that of the unaligned images."""

    @functools.cache
    def by_stem(folder: Path) -> dict[str, str]:
        present = sorted(files.entries(root / folder)[1]) if (root / folder).is_dir() else []
        return {_stem(name): str(folder / name) for name in present if is_image(name)}

    return [
        name if (root / name).is_file() else by_stem(Path(name).parent).get(_stem(name), "")
        for name in names
    ]


def _stem(name: str) -> str:
    return as_name(Path(name).stem if is_image(name) else Path(name).name)
