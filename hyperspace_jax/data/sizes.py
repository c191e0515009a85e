"""The sizes of the data sets that recipes name, for compiling a step with no data at hand."""

from pathlib import Path
from typing import NamedTuple


class Size(NamedTuple):
    classes: int
    shape: tuple[int, ...]  # Of an example. For photographs, `data.image_size` replaces the sides.


_GREY, _TINY, _PHOTO, _FACE = (28, 28, 1), (32, 32, 3), (224, 224, 3), (112, 112, 3)
_SIZES = {
    "digits": Size(10, (64,)),
    "mnist": Size(10, _GREY),
    "fashion_mnist": Size(10, _GREY),
    "svhn_cropped": Size(10, _TINY),
    "cifar10": Size(10, _TINY),
    "cifar100": Size(100, _TINY),
    "stl10": Size(10, (96, 96, 3)),
    "caltech_birds2011": Size(200, _PHOTO),
    "tiny-imagenet-200": Size(200, (64, 64, 3)),
    "imagenet_resized/32x32": Size(1000, _TINY),
    "imagenet100": Size(100, _PHOTO),
    "imagenet2012": Size(1000, _PHOTO),
    "faces_webface_112x112": Size(10_572, _FACE),
    "faces_emore": Size(85_742, _FACE),
}


def known(name: str | None) -> Size | None:
    return _SIZES.get(name) or _SIZES.get(Path(name).name) if name else None
