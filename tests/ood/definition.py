"""The hypercone score as it is defined: every cone against every query, in float64."""

import numpy as np


def unit(x):
    return x / np.linalg.norm(x, axis=1, keepdims=True)


def hypercone_scores(features, labels, queries, k, deviations=2, snap=False, more=None):
    """Returns the scores, infinite in no cone, and the training example of each one's cone."""
    features, queries = np.asarray(features, float), np.asarray(queries, float)
    scores, rows = np.full(len(queries), np.inf), np.full(len(queries), -1)
    for label in np.unique(labels):
        own = np.flatnonzero(labels == label)
        centroid = features[own].mean(axis=0)
        if snap:
            centroid = features[own[np.linalg.norm(features[own] - centroid, axis=1).argmin()]]
        own = own[(features[own] != centroid).any(axis=1)]
        if not len(own):
            continue
        members = features[own] if more is None else [*features[own], *more[0][more[1] == label]]
        axes, members = unit(features[own] - centroid), members - centroid
        cosines, lengths = axes @ unit(members).T, np.linalg.norm(members, axis=1)
        edges = np.sort(cosines[:, : len(own)])[:, -1 - min(k, len(own) - 1)] - 1e-14
        inside = [lengths[row >= edge] for row, edge in zip(cosines, edges, strict=True)]
        heights = np.array([part.mean() + deviations * part.std() for part in inside])
        reach = np.where(unit(queries - centroid) @ axes.T >= edges, heights, 0)
        with np.errstate(divide="ignore"):
            found = np.linalg.norm(queries - centroid, axis=1) / reach.max(axis=1)
        rows = np.where(found < scores, own[reach.argmax(axis=1)], rows)
        scores = np.minimum(scores, found)
    return scores, rows
