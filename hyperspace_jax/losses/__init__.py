"""Losses as pure functions, which work under `jit`, `grad`, `vmap` and `pmap`."""

from hyperspace_jax.losses.angular import (
    arcface,
    cosface,
    large_margin_softmax,
    margin_softmax,
    noisy_softmax,
    normface,
    sphereface,
)
from hyperspace_jax.losses.binary import sphereface2
from hyperspace_jax.losses.compactness import center, orthogonal_projection
from hyperspace_jax.losses.cones import entailment
from hyperspace_jax.losses.dispersion import cider, cider_prototypes
from hyperspace_jax.losses.episodes import prototypical
from hyperspace_jax.losses.hierarchy import hyp_center, hyp_cpcc, l2_cpcc
from hyperspace_jax.losses.hyperbolic import hyperbolic_logits, hyperbolic_softmax
from hyperspace_jax.losses.memory import CrossBatchMemory
from hyperspace_jax.losses.pairs import sphere_pair
from hyperspace_jax.losses.pairwise import circle, contrastive, multi_similarity, ntxent, triplet
from hyperspace_jax.losses.proxies import proxy_anchor, proxy_nca, soft_triple, subcenter_arcface
from hyperspace_jax.losses.radial import distarc, distarc_logits, distarc_predict, distarc_proxies
from hyperspace_jax.losses.softmax import cross_entropy, logit_norm, virtual_softmax
from hyperspace_jax.losses.supervised_contrast import supcon

__all__ = [
    "CrossBatchMemory",
    "arcface",
    "center",
    "cider",
    "cider_prototypes",
    "circle",
    "contrastive",
    "cosface",
    "cross_entropy",
    "distarc",
    "distarc_logits",
    "distarc_predict",
    "distarc_proxies",
    "entailment",
    "hyp_center",
    "hyp_cpcc",
    "hyperbolic_logits",
    "hyperbolic_softmax",
    "l2_cpcc",
    "large_margin_softmax",
    "logit_norm",
    "margin_softmax",
    "multi_similarity",
    "noisy_softmax",
    "normface",
    "ntxent",
    "orthogonal_projection",
    "prototypical",
    "proxy_anchor",
    "proxy_nca",
    "soft_triple",
    "sphere_pair",
    "sphereface",
    "sphereface2",
    "subcenter_arcface",
    "supcon",
    "triplet",
    "virtual_softmax",
]
