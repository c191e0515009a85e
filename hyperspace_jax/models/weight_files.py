"""Finds pretrained weights on a disk or on the Hugging Face hub, with what describes them."""

import contextlib
import dataclasses
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from hyperspace_jax.data import cache
from hyperspace_jax.errors import UserError, extra
from hyperspace_jax.io import files
from hyperspace_jax.models import text_configs, weight_configs

WEIGHTS = "model.safetensors"
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Pretrained(weight_configs.Description):
    """Weights in a safetensors file, and how their inputs are to be prepared."""

    name: str
    path: Path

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
    path = files.any_path(name)
    return (path / WEIGHTS).is_file() or path.suffix == ".safetensors" or _is_hub_name(name)


def find(name: str) -> Pretrained:
    """Opens a hub name, a folder with `model.safetensors`, or such a file."""
    source = _Hub(name) if _is_hub_name(name) else _Disk(name)
    # The configs come first, so that weights which cannot be used are not downloaded.
    description = _described(name, source)
    path = source.file(WEIGHTS)
    if description is None:
        with _opened(path) as file:
            description = weight_configs.from_array_names(name, set(file.keys()))
    return Pretrained(**vars(description), name=name, path=path)


def _described(name: str, source: text_configs.Source) -> weight_configs.Description | None:
    try:
        if (config := source.json("config.json")).get("model_type") in weight_configs.OF_TEXT:
            return text_configs.describe(name, config, source)
        return weight_configs.from_config(
            name, config, lambda: source.json("preprocessor_config.json")
        )
    except UserError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        raise UserError(
            f"The config of {name} cannot be used ({error}). Restore its .json files."
        ) from error


def _is_hub_name(name: str) -> bool:
    """A mistyped path in a folder that exists is never sent to the hub."""
    is_file = name.endswith((".safetensors", ".pth", ".pt", ".bin"))
    return bool(_HUB_NAME.fullmatch(name)) and not is_file and not Path(name).parent.exists()


class _Disk:
    """A user's own files, which may come with no config."""

    def __init__(self, name: str) -> None:
        path = files.any_path(name)
        self._path = path / WEIGHTS if path.is_dir() else path
        if not self._path.is_file():
            raise UserError(
                f"There is no {self._path}. Give a name on the Hugging Face hub, such as "
                f"timm/resnet18.a1_in1k, or a folder that holds {WEIGHTS} and config.json."
            )

    def json(self, file: str, *, may_lack: bool = False) -> Any:
        path = self._path.parent / file
        return json.loads(files.read_bytes(path)) if path.is_file() else {}

    def file(self, file: str) -> Path:
        return cache.local_copy(self._path) if file == WEIGHTS else self._path.parent / file


class _Hub:
    """One revision of a model on the hub. Only files that the cache lacks are fetched.

    Other libraries fill the same cache, and may have taken the weights without their configs.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._client = extra("huggingface_hub", "pretrained", "Fetching pretrained weights")
        try:
            cached = self._client.try_to_load_from_cache(name, WEIGHTS)
            if not isinstance(cached, str):
                cached = self._client.hf_hub_download(name, "config.json")
        except Exception as error:  # The hub's client and its HTTP library have many.
            raise UserError(
                f"There is no folder {name}, and the Hugging Face hub gave no weights of that name "
                f"({type(error).__name__}). Check it, or download the {WEIGHTS} and .json files "
                "elsewhere and give their folder."
            ) from error
        self._folder = Path(cached).parent  # Named after its revision.

    def json(self, file: str, *, may_lack: bool = False) -> Any:
        """With `may_lack`, it is empty if the hub says, or has said, that there is no such file."""
        cached = self._client.try_to_load_from_cache(self._name, file, revision=self._folder.name)
        if may_lack and not isinstance(cached, str | None):
            return {}
        try:
            return json.loads(files.read_bytes(self.file(file)))
        except UserError as error:
            if may_lack and _is_not_found(error):
                return {}
            raise

    def file(self, file: str) -> Path:
        if (path := self._folder / file).is_file():
            return path
        try:
            return Path(self._client.hf_hub_download(self._name, file, revision=self._folder.name))
        except Exception as error:
            raise UserError(
                f"{self._name} needs its {file}, which is not in {self._folder}, and the Hugging "
                f"Face hub did not give it ({type(error).__name__}). Try again with the hub in "
                f"reach, or download the {WEIGHTS} and .json files elsewhere and give their folder."
            ) from error


def _is_not_found(error: BaseException | None) -> bool:
    status = getattr(getattr(error, "response", None), "status_code", None)
    return error is not None and (status == 404 or _is_not_found(error.__cause__))
