"""The data sets that recipes name: their sizes, and where to get those that must be fetched."""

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
    "omniglot_few_shot": Size(4112, _GREY),
    "svhn_cropped": Size(10, _TINY),
    "cifar10": Size(10, _TINY),
    "cifar100": Size(100, _TINY),
    "stl10": Size(10, (96, 96, 3)),
    "caltech_birds2011": Size(200, _PHOTO),
    "CUB_200_2011/images": Size(100, _PHOTO),  # For retrieval, half of the classes train.
    "stanford_cars::train+test": Size(98, _PHOTO),
    "Stanford_Online_Products": Size(11_318, _PHOTO),
    "tiny-imagenet-200": Size(200, (64, 64, 3)),
    "imagenet_resized/32x32": Size(1000, _TINY),
    "imagenet100": Size(100, _PHOTO),
    "imagenet2012": Size(1000, _PHOTO),
    "faces_webface_112x112": Size(10_572, _FACE),
    "faces_emore": Size(85_742, _FACE),
}
_INSIGHTFACE = "InsightFace's list of data sets (github.com/deepinsight/insightface)"
_ODIN = "the links in ODIN's repository (github.com/facebookresearch/odin)"
_MOS = "the links in MOS's repository (github.com/deeplearning-wisc/large_scale_ood)"
_ORIGINS = {
    "tiny-imagenet-200": "cs231n.stanford.edu/tiny-imagenet-200.zip",
    "CUB_200_2011": "www.vision.caltech.edu/datasets/cub_200_2011",
    "Stanford_Online_Products": "cvgl.stanford.edu/projects/lifted_struct",
    "faces_webface_112x112": f"{_INSIGHTFACE}, as CASIA-WebFace",
    "faces_emore": f"{_INSIGHTFACE}, as MS1M-ArcFace",
    **dict.fromkeys(
        ("lfw.bin", "cfp_fp.bin", "agedb_30.bin", "calfw.bin", "cplfw.bin"),
        f"the training archives in {_INSIGHTFACE}",
    ),
    "d_lord": "its authors at IIT Jodhpur (iab-rubric.org), who give it on request",
    "LSUN": f"{_ODIN}, as LSUN (crop)",
    "iSUN": _ODIN,
    **dict.fromkeys(("SUN", "Places", "iNaturalist"), _MOS),
}
# What TFDS's builders import as they prepare, besides TensorFlow and our own requirements.
IMPORTS = {"caltech_birds2011": ("cv2",)}


def awaits_fetching(path: Path) -> bool:
    """Whether it is in a set that is fetched by hand, and that set is absent as a whole."""
    return any(place.name in _ORIGINS and not place.exists() for place in (path, path.parent))


def how_to_get(path: Path) -> str | None:
    known = next((part for part in path.parts[:-3:-1] if part in _ORIGINS), None)
    return known and f"Get {known} from {_ORIGINS[known]}, and unpack or link it there."


def size_of(name: str | None) -> Size | None:
    parts = (name or "").removeprefix("named:").split("/")
    return _SIZES.get("/".join(parts[-2:])) or _SIZES.get(parts[-1])
