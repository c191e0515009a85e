"""ODIN (Liang, Li and Srikant, 2018), the one score that needs the network and its inputs."""

from collections.abc import Callable, Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
from flax import struct

from hyperspace_jax.errors import require
from hyperspace_jax.ood import logits
from hyperspace_jax.ood.protocol import Reference

NEEDS_A_RUN = (
    "odin follows the gradient of a network, so only a run that predicts classes offers it. Name "
    "it in such a run's ood.detectors, or use msp."
)


class Odin(logits.ByLogOdds):
    """−max softmax(l / temperature), after each input has moved by ±epsilon so as to raise it."""

    temperature: float = struct.field(pytree_node=False)
    epsilon: float = struct.field(pytree_node=False)

    @classmethod
    def check(cls, options: Mapping[str, Any], rows: int, dim: int) -> tuple[str, ...]:
        require(options["temperature"] > 0, "temperature", options["temperature"], "above 0")
        require(options["epsilon"] >= 0, "epsilon", options["epsilon"], "at least 0")
        return cls.needs

    @classmethod
    def fit(
        cls, reference: Reference | None, *, temperature: float = 1000.0, epsilon: float = 0.0014
    ) -> Self:
        return cls(temperature, epsilon)

    def score_through(
        self, logits_of: Callable[[jax.Array], jax.Array], inputs: jax.Array, unit: float
    ) -> jax.Array:
        """`unit` is what `epsilon` counts in. `logits_of` must treat each example on its own."""

        def log_odds(inputs: jax.Array) -> jax.Array:
            return logits.log_odds(logits_of(inputs) / self.temperature)

        # It rises with max p, and its gradient does not vanish where that rounds to 1.
        gradient = jax.grad(lambda inputs: log_odds(inputs).sum())(inputs)
        return log_odds(inputs + self.epsilon * unit * jnp.sign(gradient))
