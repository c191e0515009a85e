"""Makes each named data set from its public source. Each appears only once it is whole."""

import shutil
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps
from tqdm import tqdm

from hyperspace_jax import tables
from hyperspace_jax.data import hub, named, sources
from hyperspace_jax.data.images import Images
from hyperspace_jax.errors import UserError, listing
from hyperspace_jax.io import files, formatting, npz
from hyperspace_jax.models.backbone import Backbone, load_backbone
from hyperspace_jax.tables.column_spec import DEFAULT_COLUMNS
from hyperspace_jax.trees import reading

_FEATURE_SIDE = 128
_OOD_ROWS = {"cifar10": 10_000, "mnist": 3_000, "fashion": 3_000}
_EMBEDDED_AT_ONCE = 2048
_OMNIGLOT_SIDE = 28
_VALIDATED = ("Armenian", "Bengali", "Early_Aramaic", "Hebrew", "Mkhedruli_(Georgian)")
_FIRST_TESTED = "Gurmukhi/character42"


def grey_images(path: Path, source: str) -> None:
    npz.write(path, _decoded(_read(source), _grey))


def color_images(path: Path, source: str) -> None:
    npz.write(path, _decoded(_read(source), np.asarray))


def fashion_mnist(path: Path, source: str) -> None:
    arrays = _decoded(_read(source), _grey)
    npz.write(path, arrays | {"class_names": _as_in_tree(arrays["class_names"], "fashion_mnist")})


def cifar100(path: Path, source: str) -> None:
    arrays = _decoded(_read(source), np.asarray)
    npz.write(path, arrays | {"class_names": _as_in_tree(arrays["class_names"], "cifar100")})


def image_features(path: Path, weights: str, images: Path, *others: Path) -> None:
    backbone, arrays = load_backbone(weights, image_size=_FEATURE_SIDE), _stored(images)
    for (name, count), other in zip(_OOD_ROWS.items(), others, strict=True):
        arrays[f"x_ood_{name}"] = _stored(other)["x_test"][:count]
    npz.write(path, _embedded(arrays, backbone))


def clinc150_text(path: Path, source: str) -> None:
    given, rows = _read(source), []
    tree = tables.read_table(reading.locate("clinc150"), required=("parent", "child"))
    domains = dict(zip(tree.column("child"), tree.column("parent"), strict=True)) | {"oos": "oos"}
    for split in ("train", "val", "test"):
        labels = given["class_names"][given[f"y_{split}"]].tolist()
        for text, label in zip(given[f"x_{split}"].strings, labels, strict=True):
            own = f"oos_{split}" if label == "oos" else split
            rows.append(
                {
                    "text": text,
                    "label": label,
                    "domain": domains[label].removesuffix("_domain"),
                    "split": own,
                }
            )
    files.write_text(path, formatting.as_csv(rows))


def text_features(path: Path, weights: str, table: Path) -> None:
    given = named.as_documented(sources.read_source(str(table)))
    arrays = {name: part for name, part in given.items() if name.startswith("x_")}
    arrays["class_names"] = names = np.unique(given["y_train"])
    arrays |= {n: np.searchsorted(names, y) for n, y in given.items() if n.startswith("y_")}
    npz.write(path, _embedded(arrays, load_backbone(weights)))


def omniglot(path: Path, source: str) -> None:
    """White on black. The training classes come first, and each split's are sorted by name."""

    def shrunk(image: Image.Image) -> np.ndarray:
        inverted = ImageOps.invert(image.convert("L"))
        return np.asarray(inverted.resize((_OMNIGLOT_SIDE,) * 2, Image.Resampling.LANCZOS))

    data = hub.load(source)
    given = hub.arrays_of(
        {s: data[s] for s in ("train", "test")}, source, "required", DEFAULT_COLUMNS
    )
    alphabets = sorted({name.partition("/")[0] for name in reading.leaves("omniglot")})
    arrays, names = _decoded(given, shrunk), list[str]()
    for split in ("train", "test"):
        # The source numbers the alphabets in sorted order, and their characters in a row.
        listed = given[f"carried_{split}"]["alphabet"]
        own = [alphabets[int(cell)] if cell.isdecimal() else cell for cell in listed]
        labels = given[f"y_{split}"].tolist()
        classes = sorted(set(zip(own, labels, strict=True)))
        index = {label: len(names) + at for at, (_, label) in enumerate(classes)}
        first = dict(reversed(classes))
        names += [f"{a}/character{label - first[a] + 1:02}" for a, label in classes]
        arrays[f"y_{split}"] = np.array([index[label] for label in labels])
    npz.write(path, arrays | {"class_names": _as_in_tree(np.array(names), "omniglot")})


def omniglot_few_shot(path: Path, source: str, characters: Path) -> None:
    """1,028, 172 and 423 characters, as Snell et al. list them."""
    stored, arrays = _stored(characters), {}
    x, y = (np.concatenate([stored[f"{kind}_train"], stored[f"{kind}_test"]]) for kind in "xy")
    names = stored["class_names"]
    is_test = (y > stored["y_train"].max()) & (names[y] >= _FIRST_TESTED)
    is_val = np.isin([name.partition("/")[0] for name in names], _VALIDATED)[y]
    for split, rows in {"train": ~is_test & ~is_val, "val": is_val, "test": is_test}.items():
        arrays[f"x_{split}"] = np.concatenate([np.rot90(x[rows], n, (1, 2)) for n in range(4)])
        arrays[f"y_{split}"] = np.concatenate(
            [np.char.add(names[y[rows]], f"/{90 * turns}") for turns in range(4)]
        )
    npz.write(path, arrays)


def orl_faces(path: Path, source: str) -> None:
    """Named as LFW's files are."""
    from sklearn import datasets

    scratch = path.with_name(f".partial-{path.name}")
    shutil.rmtree(scratch, ignore_errors=True)
    try:
        try:  # In a folder of its own, since scikit-learn would unpickle what it has cached.
            faces = datasets.fetch_olivetti_faces(data_home=scratch / "download")
        except OSError as error:
            raise UserError(f"{source} cannot be fetched ({error}). Check the network.") from error
        for at, (image, person) in enumerate(zip(faces.images, faces.target, strict=True)):
            files.make_folder(folder := scratch / "faces" / f"s{person + 1:02}")
            pixels = (255 * image).round().astype(np.uint8)
            Image.fromarray(pixels).save(folder / f"{folder.name}_{at % 10 + 1:04}.png")
        (scratch / "faces").rename(path)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _read(source: str) -> dict[str, Any]:
    with warnings.catch_warnings(action="ignore"):  # Of further splits.
        return hub.read(source, "required", DEFAULT_COLUMNS)


def _stored(path: Path) -> dict[str, Any]:
    with npz.Archive(path) as archive:
        return dict(archive)


def _grey(image: Image.Image) -> np.ndarray:
    return np.asarray(image.convert("L"))[..., None]


def _decoded(given: dict[str, Any], pixels: Callable[[Image.Image], np.ndarray]) -> dict[str, Any]:
    arrays = {name: part for name, part in given.items() if name.startswith(("y_", "class_"))}
    for name, images in given.items():
        if isinstance(images, Images):
            each = tqdm(range(len(images)), f"Decoding {name}", file=sys.stderr, leave=False)
            arrays[name] = np.stack([pixels(images.open(at)) for at in each])
    return arrays


def _embedded(arrays: dict[str, Any], backbone: Backbone) -> dict[str, Any]:
    embedded = {}
    for name, x in arrays.items():
        if name.startswith("x_"):
            starts = range(0, len(x), _EMBEDDED_AT_ONCE)
            each = tqdm(starts, f"Embedding {name}", file=sys.stderr, leave=False)
            embedded[name] = np.concatenate(
                [backbone.embed(x[at : at + _EMBEDDED_AT_ONCE]) for at in each]
            )
    return arrays | embedded


def _as_in_tree(names: np.ndarray, tree: str) -> np.ndarray:
    """The shipped tree's spellings. The hub has "T - shirt / top", and cuts "crab" to "cra"."""

    def letters(name: str) -> str:
        return "".join(filter(str.isalnum, name.lower()))

    known = {letters(name): name for name in reading.leaves(tree)}
    found = [known.pop(letters(name), "") for name in names]
    for at in (at for at, name in enumerate(found) if not name):
        longer = [key for key in known if key.startswith(letters(names[at]))]
        found[at] = known.pop(longer[0]) if len(longer) == 1 else ""
    if unknown := [name for name, own in zip(names, found, strict=True) if not own]:
        raise UserError(f"Its source has changed, and has the unknown classes {listing(unknown)}.")
    return np.array(found)
