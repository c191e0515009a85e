"""A backbone with its input and output scaling: raw examples in, embeddings out."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from hyperspace_jax.geometry import sphere
from hyperspace_jax.models import layers, weight_loading
from hyperspace_jax.models.weight_files import Pretrained

STANDARDIZATIONS = ("feature", "global", "none")
_AXES_SAMPLE = 4096


class Preprocessing(nnx.Module):
    """Brings standardised examples to the size, and to any pretrained colours, of the backbone."""

    def __init__(self, input_shape: tuple[int, ...], side: int | None, is_pretrained: bool) -> None:
        self.shape, self.is_pretrained = input_shape, is_pretrained
        if side or is_pretrained:
            height, width, colors = layers.image_shape(input_shape)
            self.shape = (side or height, side or width, 3 if is_pretrained else colors)
        if is_pretrained:
            self.mean = nnx.Variable(jnp.zeros(3, jnp.float32))
            self.std = nnx.Variable(jnp.ones(3, jnp.float32))

    def __call__(self, inputs: jax.Array) -> jax.Array:
        if inputs.ndim > 2 and inputs.shape[1:3] != self.shape[:2]:
            # With colours last, XLA cannot compile the products for a GPU that is not at hand.
            planes = jnp.moveaxis(layers.as_maps(inputs), 3, 1)
            planes = jax.image.resize(planes, (*planes.shape[:2], *self.shape[:2]), "bilinear")
            inputs = jnp.moveaxis(planes, 1, 3)
        if self.is_pretrained:  # Broadcasting turns grey into colour.
            inputs = (layers.as_maps(inputs) - self.mean[...]) / self.std[...]
        return inputs


class Encoder(nnx.Module):
    """Keeps the training examples' mean and std, so a stored run takes inputs as they come."""

    def __init__(
        self,
        backbone: Any,
        input_shape: tuple[int, ...],
        output_scale: float,
        output_relu: bool = False,
        on_sphere: bool = False,
        preprocessing: Preprocessing | None = None,
        takes_integers: bool = False,
    ) -> None:
        self.backbone, self.takes_integers = backbone, takes_integers
        self.preprocessing = preprocessing or Preprocessing(input_shape, None, False)
        self.output_scale, self.output_relu, self.on_sphere = output_scale, output_relu, on_sphere
        shape = _feature_shape(input_shape)
        self.mean = nnx.Variable(jnp.zeros(shape, jnp.float32))
        self.std = nnx.Variable(jnp.ones(shape, jnp.float32))

    def __call__(self, inputs: jax.Array, key: jax.Array | None = None) -> jax.Array:
        """`[batch, dim]` in float32. A `key` means training: dropout and batch statistics."""
        return self.encode(self.standardized(inputs), key)

    def standardized(self, inputs: jax.Array) -> jax.Array:
        if self.takes_integers:
            return jnp.asarray(inputs)
        return (jnp.asarray(inputs, jnp.float32) - self.mean[...]) / self.std[...]

    def input_unit(self) -> np.ndarray:
        """The change in a raw input that changes what the backbone sees by about 1."""
        further = np.mean(self.preprocessing.std[...]) if self.preprocessing.is_pretrained else 1
        return np.asarray(self.std[...] * further)

    def encode(self, standardized: jax.Array, key: jax.Array | None) -> jax.Array:
        return self.finished(self.backbone(self.preprocessing(standardized), key))

    def finished(self, output: jax.Array) -> jax.Array:
        """The embeddings, from the backbone's output."""
        output = self.output_scale * output.astype(jnp.float32)
        output = nnx.relu(output) if self.output_relu else output
        return sphere.normalize(output) if self.on_sphere else output

    def start_from(self, weights: Pretrained, model: str) -> dict[str, np.ndarray]:
        """Takes pretrained weights with their scaling of pixels, and returns their classifier."""
        classifier = weight_loading.load(self.backbone, weights, model)
        self.mean.set_value(jnp.zeros(self.mean.shape, jnp.float32))
        self.std.set_value(jnp.full(self.mean.shape, 1 if weights.tokenizer else 255, jnp.float32))
        if self.preprocessing.is_pretrained:
            self.preprocessing.mean.set_value(jnp.array(weights.mean, jnp.float32))
            self.preprocessing.std.set_value(jnp.array(weights.std, jnp.float32))
        return classifier

    def start_from_inputs(self, inputs: np.ndarray) -> None:
        """Makes an MLP of one layer keep the inputs' angles, as far as its width allows."""
        few = inputs[:: -(-len(inputs) // _AXES_SAMPLE)]
        few, kernel = few.reshape(len(few), -1).astype(float), self.backbone.output.kernel
        features, dim = kernel.shape
        axes = np.eye(features, dim)
        if dim < features:
            principal = np.linalg.svd(few, full_matrices=False)[2][:dim].T
            axes = np.pad(principal, ((0, 0), (0, dim - principal.shape[1])))
        kernel[...] = jnp.asarray(axes, jnp.float32)
        self.std[...] = jnp.full_like(self.std[...], np.sqrt(np.mean(few**2)) or 1)

    def standardize_to(self, inputs: np.ndarray, kind: str) -> None:
        """Sets the scaling from examples: per "feature" (or channel), "global" or "none"."""
        if kind == "none" or self.takes_integers:
            return
        columns = inputs.reshape(-1, self.mean[...].size if kind == "feature" else 1)
        mean = columns.mean(axis=0, dtype=np.float64)
        blocks = np.array_split(columns, -(-columns.size // 2**22))  # Bounds the float64 copies.
        std = np.sqrt(sum(((block - mean) ** 2).sum(axis=0) for block in blocks) / len(columns))
        # A constant column's std is zero, or rounding error.
        std = np.where(std > 1e-7 * np.abs(mean) + 1e-30, std, 1)
        self.mean[...] = jnp.full_like(self.mean[...], mean)
        self.std[...] = jnp.full_like(self.std[...], std)


def _feature_shape(input_shape: tuple[int, ...]) -> tuple[int]:
    """Vectors have a statistic per feature, images one per channel."""
    return (1,) if len(input_shape) == 2 else (input_shape[-1],)
