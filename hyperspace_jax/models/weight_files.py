"""Finds pretrained weights on a disk or on the Hugging Face hub, with what describes them."""

import contextlib
import dataclasses
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from hyperspace_jax.data.images import Framing
from hyperspace_jax.errors import UserError, extra, listing
from hyperspace_jax.io import files

WEIGHTS = "model.safetensors"
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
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
_VIT_STEPS = {"do_normalize": True, "do_rescale": True, "do_center_crop": False}
# What our ViT cannot vary, and the shapes of the weights would not show.
_VIT = {"hidden_act": "gelu", "layer_norm_eps": 1e-12}


@dataclasses.dataclass(frozen=True)
class Pretrained:
    """Weights in a safetensors file, and how their inputs are to be prepared."""

    name: str
    path: Path
    architecture: str  # As `model.name`.
    options: dict[str, Any]  # The model's own options.
    framing: Framing
    mean: tuple[float, ...]  # Per channel, of pixels from 0 to 1.
    std: tuple[float, ...]
    class_names: tuple[str, ...] = ()

    def arrays(self) -> dict[str, np.ndarray]:
        with _opened(self.path) as file:
            return {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    safetensors = extra("safetensors", "pretrained", "Reading pretrained weights")
    try:
        with safetensors.safe_open(path, "np") as file:
            yield file
    except (safetensors.SafetensorError, OSError, TypeError) as error:
        raise UserError(
            f"{path} is damaged, or is not a safetensors file ({error}). Fetch it again. "
            "PyTorch's .pth and .bin files can run code, so convert those yourself."
        ) from error


def names_weights(name: str) -> bool:
    path = Path(name).expanduser()
    return (path / WEIGHTS).is_file() or path.suffix == ".safetensors" or _is_hub_name(name)


def find(name: str) -> Pretrained:
    """Opens a hub name, a folder with `model.safetensors`, or such a file."""
    path = _download(name) if _is_hub_name(name) else files.local_path(name)
    path = path / WEIGHTS if path.is_dir() else path
    if not path.is_file():
        raise UserError(
            f"There is no {path}. Give a name on the Hugging Face hub, such as "
            f"timm/resnet18.a1_in1k, or a folder that holds {WEIGHTS} and config.json."
        )
    config, preprocessor = (
        files.read_json(beside) if (beside := path.with_name(file)).is_file() else {}
        for file in ("config.json", "preprocessor_config.json")
    )
    try:
        if "pretrained_cfg" in config:
            return _from_timm(name, path, config)
        if config.get("model_type") == "vit":
            return _from_transformers(name, path, config, preprocessor)
    except (KeyError, TypeError, ValueError, IndexError) as error:
        raise UserError(
            f"The config of {name} cannot be used ({error}). Restore its .json files."
        ) from error
    if "model_type" in config:
        raise UserError(
            f'{name} is a "{config["model_type"]}" in the transformers layout, which cannot be '
            "loaded. Use a ResNet from timm, or a ViT from transformers."
        )
    with _opened(path) as file:
        names = {key.removeprefix("module.") for key in file.keys()}  # noqa: SIM118
    model = next((model for model, marks in _MARKS.items() if marks <= names), None)
    if model is None:
        raise UserError(f"{name} is no ResNet or iResNet, and has no config.json. Add its own.")
    mean, std = _IMAGENET if model.startswith("resnet") else _CENTERED
    warnings.warn(
        f"{name} has no config.json, so pixels from 0 to 1 are taken to need the mean {mean} and "
        f"the std {std}, as is usual for {model}.",
        stacklevel=2,
    )
    side = 112 if model.startswith("iresnet") else 224
    return Pretrained(name, path, model, {}, Framing(side, side), mean, std)


def _from_timm(name: str, path: Path, config: dict[str, Any]) -> Pretrained:
    given = config["pretrained_cfg"]
    _, height, width = given["input_size"]
    framing = Framing(height, width, 3, given.get("crop_pct", 1.0), given["interpolation"])
    labels = tuple(map(str, config.get("label_names", ())))
    scaling = _triple(given["mean"]), _triple(given["std"])
    return Pretrained(name, path, config["architecture"], {}, framing, *scaling, labels)


def _from_transformers(
    name: str, path: Path, config: dict[str, Any], preprocessor: dict[str, Any]
) -> Pretrained:
    if not preprocessor:
        warnings.warn(
            f"{name} has no preprocessor_config.json, so pixels are scaled from −1 to 1.",
            stacklevel=2,
        )
    config = config | {key: preprocessor[key] for key in _VIT_STEPS if key in preprocessor}
    fixed = _VIT | _VIT_STEPS | {"num_attention_heads": config["hidden_size"] // 64}
    if odd := [
        f"{key}={config[key]}" for key in fixed if config.get(key, fixed[key]) != fixed[key]
    ]:
        raise UserError(f"{name} has {listing(odd)}, which our ViT does not. Use other weights.")
    side, labels = config["image_size"], config.get("id2label", {})
    resample = {2: "bilinear", 3: "bicubic"}[preprocessor.get("resample", 2)]
    options = {"patch_size": "patch_size", "width": "hidden_size", "depth": "num_hidden_layers"}
    return Pretrained(
        name,
        path,
        "vit",
        {ours: config[theirs] for ours, theirs in options.items()},
        Framing(side, side, 3, None, resample),
        _triple(preprocessor.get("image_mean", _CENTERED[0])),
        _triple(preprocessor.get("image_std", _CENTERED[1])),
        tuple(str(labels[str(index)]) for index in range(len(labels))),
    )


def _triple(values: Any) -> tuple[float, ...]:
    red, green, blue = map(float, values)
    return red, green, blue


def _is_hub_name(name: str) -> bool:
    """A mistyped path in a folder that exists is never sent to the hub."""
    is_file = name.endswith((".safetensors", ".pth", ".pt", ".bin"))
    return bool(_HUB_NAME.fullmatch(name)) and not is_file and not Path(name).parent.exists()


def _download(name: str) -> Path:
    hub = extra("huggingface_hub", "pretrained", "Fetching pretrained weights")
    try:
        if isinstance(cached := hub.try_to_load_from_cache(name, WEIGHTS), str):
            return Path(cached)
        # The weights come last, so that the cache holds them only once it holds the rest.
        config = files.read_json(hub.hf_hub_download(name, "config.json"))
        if "model_type" in config:
            hub.hf_hub_download(name, "preprocessor_config.json")
        return Path(hub.hf_hub_download(name, WEIGHTS))
    except Exception as error:  # The hub's client and its HTTP library have many.
        raise UserError(
            f"There is no folder {name}, and the Hugging Face hub gave no weights of that name "
            f"({type(error).__name__}). Check it, or download the {WEIGHTS} and .json files "
            "elsewhere and give their folder."
        ) from error
