"""The box of a random resized crop, on the host or on a device."""

import math
from typing import Any

DRAWS = (11, 2)  # Ten tries at an area and an aspect ratio, then the place.
_MAX_STRETCH = 4 / 3


def box(draws: Any, aspect: float, least_area: float) -> Any:
    """Left, top, right and bottom as fractions of the image, distributed as torchvision's are.

    Args:
        draws: `DRAWS` uniform values, in NumPy or JAX.
        aspect: The image's width over its height, relative to the output's.
        least_area: The least fraction of the image that a crop covers.
    """
    xp = draws.__array_namespace__()
    areas = least_area + (1 - least_area) * draws[:-1, 0]
    ratios = xp.exp((2 * draws[:-1, 1] - 1) * math.log(_MAX_STRETCH)) / aspect
    tries = xp.sqrt(xp.stack([areas * ratios, areas / ratios], axis=1))
    fits = xp.all(tries <= 1, axis=1)
    widest = xp.asarray([min(1, _MAX_STRETCH / aspect), min(1, _MAX_STRETCH * aspect)])
    size = xp.where(xp.any(fits), tries[xp.argmax(fits)], widest)
    corner = (1 - size) * xp.where(xp.any(fits), draws[-1], 0.5)
    return xp.concat([corner, corner + size])
