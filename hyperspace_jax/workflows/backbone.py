"""A pretrained network, used as it is."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np
from flax import nnx

from hyperspace_jax.data.reader import Reader
from hyperspace_jax.distributed import meshes
from hyperspace_jax.errors import UserError, listing, require
from hyperspace_jax.evaluation import confidence
from hyperspace_jax.io import files
from hyperspace_jax.models import weight_files
from hyperspace_jax.models.encoder import Encoder, Preprocessing
from hyperspace_jax.models.inference import Inference, Network
from hyperspace_jax.models.registry import MODELS
from hyperspace_jax.models.task import Task

_IMAGES_PER_DEVICE = 16
_WIDTHS = {"resnet18": 512, "resnet34": 512, "resnet50": 2048, "iresnet50": 512, "iresnet100": 512}


def load_backbone(name: files.PathLike, *, image_size: int | None = None) -> Backbone:
    """Loads a pretrained ResNet, ViT, DINOv2 or iResNet.

    A ResNet may be in the layout of timm or of transformers, a ViT or DINOv2 in that of
    transformers, and an iResNet in InsightFace's.

    Args:
        name: A name on the Hugging Face hub, such as "facebook/dinov2-small" or
            "microsoft/resnet-50", or a folder that holds its `model.safetensors` and `.json` files.
        image_size: The side that images are brought to. By default, the weights' own. For a ViT
            or DINOv2, it is a multiple of the patch size.

    Returns:
        A `Backbone`, whose `embed` takes `[examples, height, width, 3]` images in uint8.

    Examples:
        >>> backbone = load_backbone("timm/resnet18.a1_in1k")  # doctest: +SKIP
    """
    return Backbone(weight_files.find(str(name)), image_size)


class Backbone:
    """Embeds and classifies images with no training. Get one from `load_backbone`.

    Its methods take a list of image files, which are scaled and cropped as the weights' config
    says, or uint8 `[examples, height, width]` or `[examples, height, width, 3]`, which are resized
    whole.
    """

    def __init__(self, weights: weight_files.Pretrained, image_size: int | None) -> None:
        side = weights.resize_crop.height if image_size is None else image_size
        require(side > 0, "image_size", side, "above 0")
        model, known = weights.architecture, [*_WIDTHS, "vit", "dinov2"]
        if model not in known:
            raise UserError(f'{weights.name} holds a "{model}". Use weights of: {listing(known)}.')

        def build() -> Encoder:
            preprocessing, width = Preprocessing((side, side), side, True), _WIDTHS.get(model)
            dim = width or weights.options["width"]
            task = Task(class_names=(), embedding_dim=dim, input_shape=preprocessing.shape)
            backbone = MODELS.built_in[model](
                task, nnx.Rngs(0), projection=False, **weights.options
            )
            return Encoder(backbone, (side, side), 1.0, preprocessing=preprocessing)

        encoder, mesh = nnx.eval_shape(build), meshes.make_mesh()
        self._weights, self._classifier = weights, encoder.start_from(weights, model)
        reader = Reader(None, dataclasses.replace(weights.resize_crop, height=side, width=side))
        self._network = Network(encoder, Inference(mesh, _IMAGES_PER_DEVICE * mesh.size), reader)

    def __repr__(self) -> str:
        return f"Backbone({self._weights.name!r})"

    @property
    def class_names(self) -> tuple[str, ...]:
        """The classifier's classes: their names if the config has them, and else their numbers."""
        count = len(self._classifier.get("weight", ()))
        names = self._weights.class_names
        return names if len(names) == count else tuple(map(str, range(count)))

    def embed(self, x: Any) -> np.ndarray:
        """`[examples, features]`: what the network gives its classifier."""
        return self._network.embed(x)

    def predict(self, x: Any) -> np.ndarray:
        """`[examples]` indices into `class_names`."""
        return predictions_of(self, x).best[:, 0]


def predictions_of(backbone: Backbone, x: Any) -> confidence.Predictions:
    classifier = backbone._classifier
    if "weight" not in classifier:
        raise UserError(f"{backbone._weights.name} has no classifier. Embed with it, or train one.")

    features = backbone.embed(x)
    if (needed := classifier["weight"].shape[-1]) != features.shape[1]:
        # DINOv2's classifiers also read the mean of the patches.
        raise UserError(
            f"The classifier of {backbone._weights.name} takes {needed} values, but the network "
            f"gives {features.shape[1]} features. Embed with it, or train a classifier."
        )
    logits = features @ classifier["weight"].T + classifier.get("bias", 0)
    return confidence.Predictions(*map(np.asarray, confidence.ranked(logits, logits, 1.0)))
