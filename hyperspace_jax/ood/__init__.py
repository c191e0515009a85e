"""Detectors of out-of-distribution (OOD) embeddings. Scores are higher for OOD inputs."""

from hyperspace_jax.ood.detector import Detector, load
from hyperspace_jax.ood.fitting import fit
from hyperspace_jax.ood.hypercones import ConeMatches
from hyperspace_jax.ood.protocol import Reference, Scorer
from hyperspace_jax.ood.registry import names, register_detector

__all__ = [
    "ConeMatches",
    "Detector",
    "Reference",
    "Scorer",
    "fit",
    "load",
    "names",
    "register_detector",
]
