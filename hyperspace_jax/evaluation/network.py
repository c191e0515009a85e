"""A ready network, a run's or a pretrained one."""

import dataclasses
from typing import Any

import jax
import numpy as np

from hyperspace_jax.data.reader import Reader
from hyperspace_jax.jobs.learner import Inference
from hyperspace_jax.models.encoder import Encoder


@dataclasses.dataclass(frozen=True)
class Network:
    encoder: Encoder
    inference: Inference
    reader: Reader

    def embed(self, rows: Any, source: str = "x", *, flip: bool = False) -> np.ndarray:
        function = _with_mirror_image if flip else Encoder.__call__
        return self.inference.map(function, self.encoder, self.reader.checked(rows, source))


def _with_mirror_image(encoder: Encoder, images: jax.Array) -> jax.Array:
    return (encoder(images) + encoder(images[:, :, ::-1])) / 2
