"""Losses as pure functions, which work under `jit`, `grad`, `vmap` and `pmap`."""

from hyperspace_jax.losses.radial import distarc, distarc_logits, distarc_predict, distarc_proxies
from hyperspace_jax.losses.softmax import cross_entropy, virtual_softmax

__all__ = [
    "cross_entropy",
    "distarc",
    "distarc_logits",
    "distarc_predict",
    "distarc_proxies",
    "virtual_softmax",
]
