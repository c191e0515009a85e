"""Gives stored images one shape, and finds those that cannot be read before work starts."""

import contextlib
import dataclasses
import math
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from tqdm import tqdm

from hyperspace_jax.data import cache, streaming
from hyperspace_jax.data.images import CHUNK, FULL_WHITE, Images, ResizeCrop, UnreadableImageError
from hyperspace_jax.distributed import hosts
from hyperspace_jax.errors import UserError, listing

_MAX_KEPT_BYTES = 2**29
_LARGEST_OWN_SIDE = 256
_DEFAULT_SIDE = 64
_SAMPLE = 2048  # Of streamed training images, which would take as long to check as an epoch does.


def has_images(arrays: Mapping[str, Any]) -> bool:
    return any(isinstance(part, Images) for part in arrays.values())


def resize_crop_of(x: np.ndarray | Images) -> ResizeCrop | None:
    """The resize and crop that make image files like these examples, if they are 8-bit images."""
    if isinstance(x, Images):
        return x.resize_crop
    is_image = len(x.shape) > 2 and x.shape[3:] in ((), (1,), (3,)) and x.dtype == np.uint8
    return ResizeCrop(x.shape[1], x.shape[2], math.prod(x.shape[3:])) if is_image else None


def require_pixels(x: np.ndarray | Images, purpose: str, source: str) -> None:
    """Real numbers could run from 0 to 1 or be standardised, and would be misread in silence."""
    if resize_crop_of(x) is None:
        raise UserError(
            f"{purpose} needs grey or RGB images of type uint8, with channels last. {source} has "
            f"{x.dtype} examples of shape {x.shape[1:]}. Give pixels from 0 to 255, as uint8."
        )


def own_resize_crop(arrays: Mapping[str, Any], source: str) -> ResizeCrop:
    """The images' own size if a sample shares a small one, and else a small square."""
    images, sizes = next(p for p in arrays.values() if isinstance(p, Images)), set()
    sample = arrays.get("x_train", images).spread(CHUNK)
    for at in range(len(sample)):
        try:
            sizes.add(sample.open(at).size)
        except UnreadableImageError:
            continue  # `framed` reports it.
    if len(sizes) == 1 and max(*sizes) <= _LARGEST_OWN_SIDE:
        width, height = sizes.pop()
        return ResizeCrop(height, width)
    if sizes:
        warnings.warn(
            f"The images of {source} are large or differ in size, so each is scaled and cropped "
            f"to {_DEFAULT_SIDE} x {_DEFAULT_SIDE}. data.image_size chooses another size.",
            stacklevel=2,
        )
    return ResizeCrop(_DEFAULT_SIDE, _DEFAULT_SIDE)


def white_of(images: Images) -> int:
    """The count that is to be white: less than 65,535 for a camera of 12 bits or fewer."""
    counts, sample = [0], images.spread(CHUNK)
    for at in range(len(sample)):
        with contextlib.suppress(UnreadableImageError):  # `framed` reports it.
            if (count := sample.brightest(at)) is None:
                break
            counts.append(count)
    return max(2 ** max(counts).bit_length() - 1, 255) if 0 < max(counts) < 4096 else FULL_WHITE


def framed_arrays(
    arrays: Mapping[str, Any],
    resize_crop: ResizeCrop,
    shape: tuple[int, ...] | None,
    *,
    skip: bool,
    trains: bool = False,
) -> dict[str, Any]:
    """Frames each set of images. Skipped ones lose their labels and ids too, and are counted."""
    result = dict(arrays)
    for name, images in arrays.items():
        if isinstance(images, Images):
            may_sample = trains and name == "x_train" and not skip
            result[name], kept = framed(
                images, resize_crop, shape, skip=skip, may_sample=may_sample
            )
            for column in (kind + name[1:] for kind in ("y", "id", "row", "split", "trained")):
                if column in arrays:
                    result[column] = arrays[column][kept]
            if carried := arrays.get(column := f"carried{name[1:]}"):
                result[column] = {header: cells[kept] for header, cells in carried.items()}
            if skip:
                result["skipped"] = result.get("skipped", 0) + int((~kept).sum())
    return result


def framed(
    images: Images,
    resize_crop: ResizeCrop,
    shape: tuple[int, ...] | None = None,
    *,
    skip: bool = False,
    may_sample: bool = False,
) -> tuple[Images, np.ndarray]:
    """The readable images, and a mask of them. Few enough are kept decoded."""
    if resize_crop.white is None and (white := white_of(images)) != FULL_WHITE:
        raise UserError(
            f"{images.store.name(int(images.positions[0]))} and others have 16 bits, but no count "
            f"above {white}, so they would be nearly black. Save them all in 8 bits, at one scale."
        )
    shape = shape or (resize_crop.height, resize_crop.width, resize_crop.channels)
    images = Images(images.store, images.positions, resize_crop, shape)
    whole = (len(images.store), *shape)
    is_kept = math.prod(whole) <= _MAX_KEPT_BYTES and hosts.count() == 1
    decoded = np.zeros(whole, np.uint8) if is_kept else None
    stride = -(-len(images) // _SAMPLE) if may_sample and not is_kept else 1
    own = np.arange(0, len(images), stride)[hosts.index() :: hosts.count()]
    readable = np.ones(len(images), bool)
    readable[_unreadable(images, own, decoded, stop_early=not skip)] = False
    readable &= hosts.from_each(readable).all(axis=0)
    if not (skip or readable.all()):
        images.open(int(readable.argmin()))
    if names := [images.store.name(position) for position in images.positions[~readable]]:
        if not readable.any():
            raise UserError(f"None of the images can be read: {listing(names, 3)}. Convert them.")
        warnings.warn(
            f"Skipped {len(names)} of {len(images)} images that cannot be read: {listing(names)}.",
            stacklevel=2,
        )
    return dataclasses.replace(images[readable], decoded=decoded, is_unchecked=stride > 1), readable


def _unreadable(
    images: Images, indices: np.ndarray, decoded: np.ndarray | None, *, stop_early: bool
) -> list[int]:
    """Decodes these images, into any `decoded`. Of a large set seen before, only the bad ones."""
    key = None
    if decoded is None and len(indices) * hosts.count() >= cache.MIN_ROWS:
        key = b"unreadable" + Images(images.store, images.positions[indices]).digest()
        if (suspects := cache.recall(key)) is not None:
            indices, key = suspects, None

    def check(chosen: np.ndarray) -> list[int]:
        try:
            pixels = images[chosen].read()
        except UnreadableImageError:
            if len(chosen) == 1:
                return chosen.tolist()
            return [at for alone in chosen[:, None] for at in check(alone)]
        if decoded is not None:
            decoded[images.positions[chosen]] = pixels
        return []

    found: list[int] = []
    starts = range(0, len(indices), CHUNK)
    chunks = streaming.prefetched(lambda start: check(indices[start : start + CHUNK]), starts)
    for bad in tqdm(chunks, "Checking images", len(starts), leave=False, mininterval=5, delay=10):
        found += bad
        if found and stop_early:
            return found
    if key:
        cache.remember(key, np.array(found, np.int64))
    return found
