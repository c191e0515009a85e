"""The papers' formulas, one example and one class at a time, in float64."""

import numpy as np
from numpy.linalg import norm


def distarc(x, weights, label, radii, form, m=0.5, s=1.0, lam=0.005, a=1.0):
    other = 0.0
    for j, w in enumerate(weights):
        proxy = radii[j % len(radii)] * w / norm(w)
        cosine, delta = x @ w / norm(x) / norm(w), norm(x - proxy) ** 2
        if j == label:
            angular = s * np.cos(np.arccos(cosine) + m)
            top = angular + a * (proxy - x) @ proxy / norm(proxy - x) / norm(proxy) - lam * delta
        else:
            other += np.exp(s * cosine - lam * delta)
    return np.log(np.exp(angular if form == "paper" else top) + other) - top


def virtual_softmax(x, weights, label):
    virtual = np.exp(norm(weights[label]) * norm(x))
    return np.log(np.exp(weights @ x).sum() + virtual) - weights[label] @ x


def over_batch(formula, embeddings, weights, labels, **options):
    examples = zip(embeddings, labels, strict=True)
    return np.array([formula(x, weights, label, **options) for x, label in examples])
