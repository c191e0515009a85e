"""Hyperbolic distances in more digits than the library has."""

import numpy as np


def ball_distances(u, v, c=1.0):
    """All distances of tangent vectors, by the law of cosines in half angles, in long doubles."""
    u, v = np.asarray(u, np.longdouble)[:, None], np.asarray(v, np.longdouble)
    a, b = (np.sqrt(np.sum(x * x, axis=-1)) for x in (u, v))
    directions = [x / np.maximum(length, 1e-300)[..., None] for x, length in ((u, a), (v, b))]
    half_sine_squared = np.sum((directions[0] - directions[1]) ** 2, axis=-1) / 4
    a, b = 2 * c**0.5 * a, 2 * c**0.5 * b
    squares = np.sinh((a - b) / 2) ** 2 + np.sinh(a) * np.sinh(b) * half_sine_squared
    return np.float64(2 * np.arcsinh(np.sqrt(squares)) / c**0.5)
