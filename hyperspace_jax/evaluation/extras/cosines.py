"""How tight the classes are on the unit sphere, and how far apart."""

import numpy as np
from sklearn import preprocessing

from hyperspace_jax.data.dataset import Split
from hyperspace_jax.evaluation.evaluator import MAX_CLASSES, EvalContext, Evaluator, Metrics
from hyperspace_jax.ood.passes import class_sums


class Cosines(Evaluator):
    def on_split(self, context: EvalContext, split: Split) -> Metrics:
        unit = preprocessing.normalize(split.inputs.astype(np.float64))
        _, classes, sizes = np.unique(split.labels, return_inverse=True, return_counts=True)
        sums = class_sums(unit, classes, len(sizes))
        # The square of a sum of unit vectors holds the cosines of all their pairs.
        own, own_pairs, found = np.sum(sums**2), np.sum(sizes**2), {}
        if own_pairs > len(unit):
            found["cosine/within"] = (own - np.sum(unit**2)) / (own_pairs - len(unit))
        if len(sizes) > 1:
            others = np.sum(sums.sum(axis=0) ** 2) - own
            found["cosine/between"] = others / (len(unit) ** 2 - own_pairs)
        if 1 < len(sizes) <= MAX_CLASSES:
            means = preprocessing.normalize(sums)
            cosines = np.clip((means @ means.T)[np.triu_indices(len(sizes), 1)], -1, 1)
            found["class_angle/min"] = np.arccos(cosines.max())
            found["class_angle/max"] = np.arccos(cosines.min())
        return {name: float(value) for name, value in found.items()}


EVALUATOR = Cosines
