"""Images that stay encoded where they are stored, and are decoded as batches need them."""

import contextlib
import dataclasses
import hashlib
import io
import math
import warnings
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import numpy as np
from PIL import Image, ImageOps

from hyperspace_jax.data import crops, streaming, workers
from hyperspace_jax.data.texts import Texts
from hyperspace_jax.errors import UserError, require

MAX_BYTES = 8 * 2**30  # Of decoded images in memory at once.
CHUNK = 64
FULL_WHITE = 65535  # The highest count of a 16-bit image.
# Not all that Pillow reads: for some formats, it starts another program.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_FILTERS = {"bilinear": Image.Resampling.BILINEAR, "bicubic": Image.Resampling.BICUBIC}
_HASHED_IMAGES = 512
_MIN_FOR_WORKERS = 2000  # Fewer images take less time than starting a process.
_GREY = np.full((8, 8, 3), 128, np.uint8)


class UnreadableImageError(UserError):
    """An image that cannot be decoded."""


class Store(Protocol):
    """Encoded images by position, safe to read from several threads."""

    def __len__(self) -> int: ...

    def __getitem__(self, position: int) -> bytes | np.ndarray: ...

    def name(self, position: int) -> str:
        """Where a user finds the image."""

    def key(self, position: int) -> bytes:
        """Tells the image from others, wherever its data set is moved. Runs store its hash."""

    def signature(self) -> bytes:
        """What can be known of all the images without reading them, such as their sizes."""


@dataclasses.dataclass(frozen=True)
class ResizeCrop:
    """How an image of any size becomes an example."""

    height: int
    width: int
    channels: int = 3
    keep: float | None = 1.0  # The central fraction of the shorter side. None stretches the whole.
    resample: str = "bilinear"
    # Whether a crop that cannot be central starts earlier, as in transformers.
    rounds_down: bool = False
    white: int | None = None  # The count of a 16-bit image that becomes 255. None is 65,535.

    def __post_init__(self) -> None:
        require(self.resample in _FILTERS, "interpolation", self.resample, "bilinear or bicubic")

    def apply(self, image: Image.Image, box: tuple[float, ...] | None = None) -> np.ndarray:
        """`[height, width, channels]` pixels of the `box`, or else of the centre."""
        image = image.convert("L") if self.channels == 1 else image
        size, region = (self.width, self.height), box or self._center(*image.size)
        resized = image.resize(size, _FILTERS[self.resample], region)  # type: ignore[arg-type]
        return np.asarray(resized).reshape(self.height, self.width, self.channels)

    def _center(self, width: int, height: int) -> tuple[float, ...]:
        """Rounded as torchvision rounds, or else as transformers does, so that the pixels agree."""
        if self.keep is None:
            return 0, 0, width, height
        zoom = max(int(self.width / self.keep) / width, int(self.height / self.keep) / height)
        spans = []
        for have, want in ((width, self.width), (height, self.height)):
            scaled = int(have * zoom + 1e-6)
            start = (scaled - want) // 2 if self.rounds_down else round((scaled - want) / 2)
            spans.append((start * have / scaled, (start + want) * have / scaled))
        (left, right), (top, bottom) = spans
        return left, top, right, bottom


@dataclasses.dataclass(frozen=True, eq=False)
class Images:
    """Stands in for a uint8 array. Indexing chooses images, and `numpy.asarray` decodes them."""

    store: Store
    positions: np.ndarray
    resize_crop: ResizeCrop = dataclasses.field(default_factory=lambda: ResizeCrop(0, 0))
    shape_of_row: tuple[int, ...] = ()  # Grey images may lack the axis of channels.
    decoded: np.ndarray | None = None  # By position in the store, if they are few enough to keep.
    is_unchecked: bool = False  # Only a sample has been decoded, so a few may prove unreadable.

    dtype = np.dtype(np.uint8)

    @classmethod
    def of(cls, store: Store) -> "Images":
        return cls(store, np.arange(len(store)))

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self), *self.shape_of_row)

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, chosen: Any) -> "Images":
        return dataclasses.replace(self, positions=self.positions[chosen])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if math.prod(self.shape) > MAX_BYTES:
            raise UserError(
                f"This needs {len(self)} images in memory at once, which is over "
                f"{MAX_BYTES // 2**30} GiB. Embed them first, or lower data.image_size."
            )
        if self.decoded is not None or len(self) <= CHUNK:
            return self.read()
        starts = range(0, len(self), CHUNK)
        return np.concatenate(
            [*streaming.prefetched(lambda at: self[at : at + CHUNK].read(), starts)]
        )

    def read(self) -> np.ndarray:
        if self.decoded is not None:
            return self.decoded[self.positions]
        return self._made(Images._centers)

    def read_crops(self, draws: np.ndarray, least_area: float) -> np.ndarray:
        """Random crops of the images as they are stored, for `[examples, views, ...]` draws."""
        return self._made(Images._crops, draws, least_area)

    def _made(self, make: Callable[..., np.ndarray], *arguments: Any) -> np.ndarray:
        """Fetches the images in this thread, and has them decoded."""

        def holding(stored: list[Any]) -> Images:
            return Images(Listed(stored, ""), np.arange(len(self)), *frame)

        frame = self.resize_crop, self.shape_of_row
        fetched = holding([self._fetched(at) for at in range(len(self))])
        with contextlib.suppress(UnreadableImageError):
            if len(self.store) < _MIN_FOR_WORKERS:
                return make(fetched, *arguments)
            return workers.called(make, fetched, *arguments)
        return make(holding([self._readable(at) for at in range(len(self))]), *arguments)

    def _readable(self, at: int) -> bytes | np.ndarray:
        try:
            self.open(at)
        except UnreadableImageError:
            if not self.is_unchecked:
                raise
            warnings.warn(
                f"The image {self.store.name(int(self.positions[at]))} cannot be read, so a grey "
                "one stands in for it. Before another run, replace it or set data.skip_unreadable.",
                stacklevel=2,
            )
            return _GREY
        return self._fetched(at)

    def _centers(self) -> np.ndarray:
        pixels = [self.resize_crop.apply(self.open(at)) for at in range(len(self))]
        return np.array(pixels, np.uint8).reshape(self.shape)

    def _crops(self, draws: np.ndarray, least_area: float) -> np.ndarray:
        pixels = []
        for at, views in enumerate(draws):
            image, frame = self.open(at), self.resize_crop
            aspect = image.width * frame.height / (image.height * frame.width)
            for box in (crops.box(view, aspect, least_area) for view in views):
                pixels.append(frame.apply(image, tuple(box.clip(0, 1) * np.tile(image.size, 2))))
        return np.array(pixels).reshape(-1, *self.shape_of_row)

    def open(self, at: int) -> Image.Image:
        """Upright and in RGB, with anything transparent laid on white."""
        return self._opened(at, lambda image: _in_rgb(image, self.resize_crop.white or FULL_WHITE))

    def brightest(self, at: int) -> int | None:
        """The largest count of a 16-bit image, or None for another kind."""
        return self._opened(
            at, lambda im: np.asarray(im).max().item() if im.mode[0] == "I" else None
        )

    def _opened(self, at: int, read: Callable[[Image.Image], Any]) -> Any:
        return self._fetched(at, lambda stored: read(_decoded(stored)))

    def _fetched(self, at: int, read: Callable[[Any], Any] = lambda stored: stored) -> Any:
        position = int(self.positions[at])
        try:
            return read(self.store[position])
        except UserError:
            raise
        except Exception as error:  # Each of Pillow's decoders fails in its own way.
            reason = "it is no JPEG, PNG, BMP, GIF, TIFF, WebP or PPM file"
            if not isinstance(error, Image.UnidentifiedImageError):
                reason = getattr(error, "strerror", None) or str(error)
            raise UnreadableImageError(
                f"The image {self.store.name(position)} cannot be read: {reason}. Replace or "
                "remove it. Outside face benchmarks, such images can be skipped: set "
                "data.skip_unreadable in training, or pass --skip-unreadable."
            ) from error

    def spread(self, count: int) -> "Images":
        """Up to `count` images, from all over."""
        return self[:: -(-len(self) // count) or 1]

    def each_key(self) -> Iterator[bytes]:
        return map(self.store.key, self.positions.tolist())

    def digest(self) -> bytes:
        """Reads a sample, since hashing a large set would take as long as an epoch."""
        # Stored runs' fingerprints hash this very text.
        text = "Framing(height={}, width={}, channels={}, keep={}, resample={!r})"
        shape = text.format(*dataclasses.astuple(self.resize_crop))
        digest = hashlib.sha256(self.store.signature() + shape.encode())
        digest.update(self.positions.astype(np.int64).tobytes())
        for position in self.spread(_HASHED_IMAGES).positions.tolist():
            digest.update(bytes(self.store[position]))
        return digest.digest()


def is_streamed(inputs: np.ndarray | Images) -> bool:
    return isinstance(inputs, Images) and inputs.decoded is None


def as_array(inputs: np.ndarray | Images) -> np.ndarray:
    """Decodes one batch, in a thread that is already reading ahead."""
    if isinstance(inputs, Images):
        return inputs.read()
    return np.asarray(inputs) if isinstance(inputs, Texts) else inputs


class Listed:
    """A store of encoded images, or of arrays of pixels, that are already in memory."""

    def __init__(self, images: Any, source: str) -> None:
        self._images, self._source = images, source

    def __len__(self) -> int:
        return len(self._images)

    def __getitem__(self, position: int) -> bytes | np.ndarray:
        return self._images[position]

    def name(self, position: int) -> str:
        return f"{position} of {self._source}"

    def key(self, position: int) -> bytes:
        return bytes(self[position])

    def signature(self) -> bytes:
        return b""


def _decoded(stored: bytes | np.ndarray) -> Image.Image:
    if isinstance(stored, np.ndarray):
        return Image.fromarray(stored[..., 0] if stored.shape[2:] == (1,) else stored)
    return ImageOps.exif_transpose(Image.open(io.BytesIO(stored), formats=_FORMATS))


def _in_rgb(image: Image.Image, white: int) -> Image.Image:
    if image.mode == "F":
        raise ValueError("its pixels are real numbers of unknown range")
    if image.mode.startswith("I"):  # Pillow would clip 16 bits to white.
        counts = np.asarray(image).clip(0, white)
        image = Image.fromarray((counts / (white / 255)).round().astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
