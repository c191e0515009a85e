"""Reads from the `.json` files beside pretrained weights which network they fit, and its inputs."""

import dataclasses
import math
import re
import warnings
from collections.abc import Callable, Set
from typing import Any

from hyperspace_jax.data.images import ResizeCrop
from hyperspace_jax.data.texts import Tokenizer
from hyperspace_jax.errors import UserError, listing

Json = dict[str, Any]
OF_TEXT = ("bert", "distilbert", "roberta", "xlm-roberta")  # By `model_type`.

_IMAGENET = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
_CENTERED = ((0.5,) * 3, (0.5,) * 3)
# Arrays by which a file with no config shows its architecture. The first that fits counts.
_MARKS = {
    "iresnet100": {"prelu.weight", "layer3.29.conv1.weight"},
    "iresnet50": {"prelu.weight", "layer3.13.conv1.weight"},
    "resnet50": {"layer3.5.conv3.weight"},
    "resnet34": {"layer3.5.conv1.weight"},
    "resnet18": {"layer3.1.conv1.weight"},
}

# What our networks cannot vary. Each is also what transformers takes for a field that is left out.
_VIT = {"hidden_act": "gelu", "layer_norm_eps": 1e-12}
_DINOV2 = {
    "hidden_act": "gelu",
    "layer_norm_eps": 1e-6,
    "use_swiglu_ffn": False,
    "mlp_ratio": 4,
    "qkv_bias": True,
    "num_channels": 3,
}
_RESNET = {
    "hidden_act": "relu",
    "embedding_size": 64,
    "downsample_in_first_stage": False,
    "downsample_in_bottleneck": False,
    "num_channels": 3,
}
_RESNETS = {  # By `layer_type`: the stages' widths, and our names by their depths.
    "basic": ([64, 128, 256, 512], {(2, 2, 2, 2): "resnet18", (3, 4, 6, 3): "resnet34"}),
    "bottleneck": ([256, 512, 1024, 2048], {(3, 4, 6, 3): "resnet50"}),
}
WRAPPERS = r"^(module\.|_orig_mod\.)+"  # What DataParallel and torch.compile put before each name.
_VIT_STEPS: dict[str, object] = {"do_normalize": True, "do_rescale": True, "do_center_crop": False}
_VIT_STEPS |= {"rescale_factor": 1 / 255}
_STEPS = {"do_resize": True, "do_normalize": True, "do_rescale": True, "rescale_factor": 1 / 255}
_FILTERS = {2: "bilinear", 3: "bicubic"}  # By Pillow's numbers.
_MIN_UNCROPPED = 384  # From this side on, ConvNeXt's processor stretches the whole image.


@dataclasses.dataclass(frozen=True)
class Description:
    """The network that weights fit, and how its inputs are to be prepared."""

    architecture: str  # As `model.name`.
    options: dict[str, Any]  # The model's own options.
    resize_crop: ResizeCrop | None = None  # For images, as are the next three.
    mean: tuple[float, ...] = ()  # Per channel, of pixels from 0 to 1.
    std: tuple[float, ...] = ()
    class_names: tuple[str, ...] = ()
    tokenizer: Tokenizer | None = None  # For text.


def from_config(name: str, config: Json, preprocessor: Callable[[], Json]) -> Description | None:
    """None if the config is in no known layout. Only that of transformers calls `preprocessor`."""
    if "pretrained_cfg" in config:
        return _from_timm(config)
    if "model_type" not in config:
        return None
    if (read := _TRANSFORMERS.get(config["model_type"])) is None:
        raise UserError(
            f'{name} has the model_type "{config["model_type"]}", which cannot be loaded. Use a '
            "ResNet from timm, or one of these from transformers: "
            f"{listing([*_TRANSFORMERS, *OF_TEXT])}."
        )
    # transformers writes null for the steps that a processor does not have.
    given = {key: value for key, value in preprocessor().items() if value is not None}
    labels = config.get("id2label", {})
    names = tuple(str(labels[str(index)]) for index in range(len(labels)))
    return dataclasses.replace(read(name, config, given), class_names=names)


def from_array_names(name: str, arrays: Set[str]) -> Description:
    """A guess, for weights with no config."""
    arrays = {re.sub(WRAPPERS, "", array) for array in arrays}
    model = next((model for model, marks in _MARKS.items() if marks <= arrays), None)
    if model is None:
        raise UserError(
            f"{name} has no config.json, and is no ResNet of timm's or iResNet. Add its own."
        )
    mean, std = _IMAGENET if model.startswith("resnet") else _CENTERED
    warnings.warn(
        f"{name} has no config.json, so pixels from 0 to 1 are taken to need the mean {mean} and "
        f"the std {std}, as is usual for {model}.",
        stacklevel=2,
    )
    side = 112 if model.startswith("iresnet") else 224
    return Description(model, {}, ResizeCrop(side, side), mean, std)


def _from_timm(config: Json) -> Description:
    given = config["pretrained_cfg"]
    _, height, width = given["input_size"]
    resize_crop = ResizeCrop(height, width, 3, given.get("crop_pct", 1.0), given["interpolation"])
    labels = tuple(map(str, config.get("label_names", ())))
    scaling = _triple(given["mean"]), _triple(given["std"])
    return Description(config["architecture"], {}, resize_crop, *scaling, labels)


def _vit(name: str, config: Json, preprocessor: Json) -> Description:
    options = _transformer_options(name, config, _VIT)
    require_fields(name, preprocessor, _VIT_STEPS)
    if not preprocessor:
        warnings.warn(
            f"{name} has no preprocessor_config.json, so pixels are scaled from −1 to 1.",
            stacklevel=2,
        )
    side, resample = config["image_size"], _FILTERS[preprocessor.get("resample", 2)]
    mean = _triple(preprocessor.get("image_mean", _CENTERED[0]))
    std = _triple(preprocessor.get("image_std", _CENTERED[1]))
    return Description("vit", options, ResizeCrop(side, side, 3, None, resample), mean, std)


def _dinov2(name: str, config: Json, preprocessor: Json) -> Description:
    options = _transformer_options(name, config, _DINOV2)
    return Description("dinov2", options, *_cropped_inputs(name, preprocessor))


def _resnet(name: str, config: Json, preprocessor: Json) -> Description:
    kind, depths = config["layer_type"], tuple(config["depths"])
    if kind not in _RESNETS:
        raise unsupported(name, [f"layer_type={kind}"])
    widths, models = _RESNETS[kind]
    if depths not in models:
        raise unsupported(name, [f"depths={list(depths)} with layer_type={kind}"])
    require_fields(name, config, _RESNET | {"hidden_sizes": widths})
    return Description(models[depths], {}, *_cropped_inputs(name, preprocessor))


_TRANSFORMERS = {"resnet": _resnet, "vit": _vit, "dinov2": _dinov2}


def _transformer_options(name: str, config: Json, fixed: Json) -> dict[str, Any]:
    require_fields(name, config, fixed | {"num_attention_heads": config["hidden_size"] // 64})
    options = {"patch_size": "patch_size", "width": "hidden_size", "depth": "num_hidden_layers"}
    return {ours: config[theirs] for ours, theirs in options.items()}


def _cropped_inputs(
    name: str, preprocessor: Json
) -> tuple[ResizeCrop, tuple[float, ...], tuple[float, ...]]:
    """The crop, mean and std of the two processors that scale the shorter side, then crop."""
    if not preprocessor:
        warnings.warn(
            f"{name} has no preprocessor_config.json, so images are scaled to 256 pixels, cropped "
            "to 224, and given ImageNet's mean and std.",
            stacklevel=2,
        )
        return ResizeCrop(224, 224, 3, 0.875, "bicubic", rounds_down=True), *_IMAGENET
    require_fields(name, preprocessor, _STEPS)
    kind = preprocessor.get("image_processor_type") or preprocessor["feature_extractor_type"]
    if kind.startswith("ConvNext"):
        require_fields(name, preprocessor, {"do_center_crop": False})
        side = _shorter_side(name, preprocessor)
        keep = preprocessor.get("crop_pct", 0.875) if side < _MIN_UNCROPPED else None
    elif kind.startswith("Bit"):
        require_fields(name, preprocessor, {"do_center_crop": True})
        side, keep = _crop(name, preprocessor)
    else:
        raise unsupported(name, [f"image_processor_type={kind}"])
    if keep is not None and not 0 < keep <= 1:
        raise unsupported(name, [f"a crop_pct or crop_size that keeps {keep:g} of the image"])
    if (resample := preprocessor.get("resample", 3)) not in _FILTERS:
        raise unsupported(name, [f"resample={resample}"])
    resize_crop = ResizeCrop(side, side, 3, keep, _FILTERS[resample], rounds_down=True)
    return resize_crop, _triple(preprocessor["image_mean"]), _triple(preprocessor["image_std"])


def _shorter_side(name: str, preprocessor: Json) -> int:
    size = preprocessor["size"]
    if isinstance(size, dict) and size.keys() != {"shortest_edge"}:
        raise unsupported(name, [f"size={size}"])
    return int(size["shortest_edge"] if isinstance(size, dict) else size)


def _crop(name: str, preprocessor: Json) -> tuple[int, float]:
    """The crop's side, and the fraction of the image's shorter side that it keeps."""
    crop, shorter = preprocessor["crop_size"], _shorter_side(name, preprocessor)
    side, width = (crop["height"], crop["width"]) if isinstance(crop, dict) else (crop, crop)
    if side != width:
        raise unsupported(name, [f"crop_size={crop}"])
    keep = side / shorter
    # `ResizeCrop` divides by it and truncates, which must not lose a pixel to rounding.
    return side, keep if side / keep >= shorter else math.nextafter(keep, 0)


def require_fields(name: str, given: Json, fixed: Json) -> None:
    if odd := [f"{key}={given[key]}" for key in fixed if given.get(key, fixed[key]) != fixed[key]]:
        raise unsupported(name, odd)


def unsupported(name: str, fields: list[str]) -> UserError:
    return UserError(f"{name} has {listing(fields)}, which is not supported. Use other weights.")


def _triple(values: Any) -> tuple[float, ...]:
    red, green, blue = map(float, values)
    return red, green, blue
