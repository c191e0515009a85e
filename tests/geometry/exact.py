"""Hyperbolic geometry in more digits than the library has."""

import mpmath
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


class Hyperboloid:
    """The textbook formulas, which cancel, in mpmath. A point's time is set from the rest of it."""

    def __init__(self, c):
        self.c = mpmath.mpf(c)
        self.root = mpmath.sqrt(self.c)

    @staticmethod
    def exact(x):
        return np.array([mpmath.mpf(float(each)) for each in x])

    @staticmethod
    def inner(x, y):
        return x[1:] @ y[1:] - x[0] * y[0]

    def point(self, x):
        x = self.exact(x[1:])
        return np.r_[[mpmath.sqrt(1 / self.c + x @ x)], x]

    def tangent(self, x, v):
        v = self.exact(v[1:])
        return np.r_[[x[1:] @ v / x[0]], v]

    def length(self, v):
        return mpmath.sqrt(abs(self.inner(v, v)))

    def distance(self, x, y):
        return mpmath.acosh(max(-self.c * self.inner(x, y), 1)) / self.root

    def expmap(self, x, v):
        angle = self.root * self.length(v)
        return x * mpmath.cosh(angle) + v * (mpmath.sinh(angle) / angle)

    def expmap0(self, v):
        return self.expmap(self.point(np.zeros(len(v) + 1)), self.exact([0, *v]))

    def logmap(self, x, y):
        towards = y + x * (self.c * self.inner(x, y))
        return towards * (self.distance(x, y) / self.length(towards))

    def transport(self, x, y, v):
        return v + (x + y) * (self.inner(y, v) / (1 / self.c - self.inner(x, y)))

    def ball_transport(self, x, y, v):
        """By Ungar's definition of a gyration: gyr[a, b] v = −(a ⊕ b) ⊕ (a ⊕ (b ⊕ v))."""
        c, (x, y, v) = self.c, map(self.exact, (x, y, v))

        def add(a, b):
            top = a * (1 + 2 * c * (a @ b) + c * (b @ b)) + b * (1 - c * (a @ a))
            return top / (1 + 2 * c * (a @ b) + c**2 * (a @ a) * (b @ b))

        return add(-add(y, -x), add(y, add(-x, v))) * ((1 - c * (y @ y)) / (1 - c * (x @ x)))
