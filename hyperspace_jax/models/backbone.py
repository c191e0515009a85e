"""A pretrained network, used as it is."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
from flax import nnx

from hyperspace_jax.data.reader import Reader
from hyperspace_jax.distributed import meshes
from hyperspace_jax.errors import UserError, listing, require
from hyperspace_jax.io import files
from hyperspace_jax.models import text_configs, weight_files
from hyperspace_jax.models.encoder import Encoder, Preprocessing
from hyperspace_jax.models.inference import Inference, Network
from hyperspace_jax.models.registry import MODELS
from hyperspace_jax.models.task import Task

_IMAGES_PER_DEVICE = 16
_WIDTHS = {"resnet18": 512, "resnet34": 512, "resnet50": 2048, "iresnet50": 512, "iresnet100": 512}


def load_backbone(
    name: files.PathLike,
    *,
    image_size: int | None = None,
    max_tokens: int | None = None,
    prefix: str | None = None,
) -> Backbone:
    """Loads a pretrained ResNet, ViT, DINOv2 or iResNet, or a sentence encoder of BERT's family.

    A ResNet may be in the layout of timm or of transformers, a ViT or DINOv2 in that of
    transformers, an iResNet in InsightFace's, and a sentence encoder in that of
    sentence-transformers.

    Args:
        name: A name on the Hugging Face hub, such as "facebook/dinov2-small" or
            "microsoft/resnet-50", or a folder that holds its `model.safetensors` and `.json` files.
        image_size: The side that images are brought to. By default, the weights' own. For a ViT
            or DINOv2, it is a multiple of the patch size.
        max_tokens: Where a text is cut. By default, where sentence-transformers cuts it.
        prefix: Goes before every text, such as the "query: " that E5 was trained with.

    Returns:
        A `Backbone`, whose `embed` takes `[examples, height, width, 3]` images in uint8, or a
        list of strings.

    Examples:
        >>> backbone = load_backbone("timm/resnet18.a1_in1k")  # doctest: +SKIP
    """
    weights = weight_files.find(str(name))
    of_text = {"max_tokens": max_tokens, "prefix": prefix}
    for option, value in ({"image_size": image_size} if weights.tokenizer else of_text).items():
        require(value is None, option, value, f"left out, since it has no effect on {name}")
    if weights.tokenizer:
        tokenizer = text_configs.adjusted(weights.tokenizer, weights.options, max_tokens, prefix)
        weights = dataclasses.replace(weights, tokenizer=tokenizer)
    return Backbone(weights, image_size)


class Backbone:
    """Embeds images or texts, and classifies images, with no training. From `load_backbone`.

    Its methods take a list of image files, which are scaled and cropped as the weights' config
    says, or uint8 `[examples, height, width]` or `[examples, height, width, 3]`, which are resized
    whole. A sentence encoder takes a list of strings.
    """

    def __init__(self, weights: weight_files.Pretrained, image_size: int | None) -> None:
        build, reader = (
            _for_text(weights) if weights.tokenizer else _for_images(weights, image_size)
        )
        encoder, mesh = nnx.eval_shape(build), meshes.make_mesh()
        self._weights, self._classifier = weights, encoder.start_from(weights, weights.architecture)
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
        return logits_of(self, x).argmax(axis=1).astype(np.int32)


def logits_of(backbone: Backbone, x: Any) -> np.ndarray:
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
    return features @ classifier["weight"].T + classifier.get("bias", 0)


def _for_images(
    weights: weight_files.Pretrained, image_size: int | None
) -> tuple[Callable[[], Encoder], Reader]:
    assert weights.resize_crop is not None
    side = weights.resize_crop.height if image_size is None else image_size
    require(side > 0, "image_size", side, "above 0")
    model, known = weights.architecture, [*_WIDTHS, "vit", "dinov2"]
    if model not in known:
        raise UserError(f'{weights.name} holds a "{model}". Use weights of: {listing(known)}.')

    def build() -> Encoder:
        preprocessing = Preprocessing((side, side), side, True)
        dim = _WIDTHS.get(model) or weights.options["width"]
        backbone = _layers(weights, dim, preprocessing.shape)
        return Encoder(backbone, (side, side), 1.0, preprocessing=preprocessing)

    return build, Reader(None, dataclasses.replace(weights.resize_crop, height=side, width=side))


def _for_text(weights: weight_files.Pretrained) -> tuple[Callable[[], Encoder], Reader]:
    def build() -> Encoder:
        backbone = _layers(weights, text_configs.width_of(weights.options), (1,))
        return Encoder(backbone, (1,), 1.0, takes_integers=True)

    return build, Reader(None, None, integers=True, tokenizer=weights.tokenizer)


def _layers(weights: weight_files.Pretrained, dim: int, shape: tuple[int, ...]) -> nnx.Module:
    task = Task(class_names=(), embedding_dim=dim, input_shape=shape)
    network = MODELS.built_in[weights.architecture]
    return network(task, nnx.Rngs(0), projection=False, **weights.options)
