"""Builds the network and the objective that a config describes, and applies them to rows."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.sharding import Mesh

from hyperspace_jax.data.dataset import Split
from hyperspace_jax.evaluation import blocks, classification
from hyperspace_jax.models.encoder import Encoder
from hyperspace_jax.objectives import Objective, Task, registry
from hyperspace_jax.training import mesh as meshes
from hyperspace_jax.training import options


class Learner(nnx.Module):
    """Everything that is trained. Checkpoints name their arrays after these attributes."""

    def __init__(self, encoder: Encoder, objective: Objective) -> None:
        self.encoder = encoder
        self.objective = objective


def random_key(settings: options.Settings, purpose: str) -> jax.Array:
    """Separate streams, so that runs with other losses start from the same network."""
    stream = ("encoder", "objective", "steps").index(purpose)
    return jax.random.fold_in(jax.random.key(settings["seed"]), stream)


def build_encoder(settings: options.Settings, task: Task) -> Encoder:
    backbone = options.chosen(settings, "model")(
        task.input_shape,
        task.embedding_dim,
        jnp.dtype(settings["compute_dtype"]),
        nnx.Rngs(random_key(settings, "encoder")),
    )
    return Encoder(
        backbone, task.input_shape, settings["model.output_scale"], settings["model.output_relu"]
    )


def build_objective(settings: options.Settings, task: Task, loss: registry.Loss) -> Objective:
    rngs = nnx.Rngs(random_key(settings, "objective"))
    return registry.build(loss, task, rngs, options.own_options(settings, "loss"))


@dataclasses.dataclass(frozen=True)
class Inference:
    """Runs trained modules over rows on the host, in blocks that are spread over a mesh."""

    mesh: Mesh
    block_rows: int

    def embed(self, encoder: Encoder, inputs: np.ndarray) -> np.ndarray:
        return self._map(Encoder.__call__, encoder, inputs)

    def predict(self, objective: Objective, embeddings: np.ndarray) -> dict[str, np.ndarray]:
        return self._map(classification.predictions, objective, embeddings)

    def figures(self, objective: Objective, split: Split) -> dict[str, float]:
        """The objective's own figures, on a split whose inputs are embeddings."""
        embeddings = split.inputs
        if not np.isfinite(embeddings).all():
            return {"accuracy": math.nan}  # An argmax over NaN would pass for a prediction.
        figures = {
            name: classification.accuracy(predicted, split.labels)
            for name, predicted in self.predict(objective, embeddings).items()
        }
        if (proxies := objective.proxies()) is not None:
            figures["radius_error"] = classification.radius_error(
                embeddings, split.labels, np.asarray(proxies)
            )
        return figures

    def _map(self, function: Callable[..., Any], module: nnx.Module, rows: np.ndarray) -> Any:
        return blocks.map_rows(
            function, module, rows, block_rows=self.block_rows, sharding=meshes.by_row(self.mesh)
        )
