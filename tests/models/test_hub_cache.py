"""Names on the hub, with a cache in a temporary folder and a mock for downloads."""

import json

import huggingface_hub
import pytest

import hyperspace_jax as hx
from hyperspace_jax.models import weight_files

pytestmark = pytest.mark.slow

NAME, REVISION = "someone/network", "a" * 40
CONFIG, PREPROCESSOR, WEIGHTS = "config.json", "preprocessor_config.json", "model.safetensors"
INPUTS = {"input_size": [3, 8, 8], "crop_pct": 0.95, "interpolation": "bicubic"}
INPUTS |= {"mean": [0.5] * 3, "std": [0.5] * 3}
TIMM = {CONFIG: {"architecture": "resnet18", "pretrained_cfg": INPUTS}, WEIGHTS: {}}
VIT = {"model_type": "vit", "hidden_size": 64, "num_hidden_layers": 1, "patch_size": 4}
TRANSFORMERS = {CONFIG: VIT | {"image_size": 8}, PREPROCESSOR: {"resample": 3}, WEIGHTS: {}}


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Takes the files that the hub serves and those in the cache. Returns a list of requests."""
    repository, requests = tmp_path / "models--someone--network", []
    snapshot = repository / "snapshots" / REVISION
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))

    def store(file, content):
        for folder in (snapshot, repository / "refs"):
            folder.mkdir(parents=True, exist_ok=True)
        (repository / "refs" / "main").write_text(REVISION)
        (snapshot / file).write_text(json.dumps(content))
        return str(snapshot / file)

    def prepare(served, cached):
        def download(name, file, revision=None):
            requests.append((file, revision))
            if file not in served:
                raise ConnectionError
            return store(file, served[file])

        monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
        for file, content in cached.items():
            store(file, content)
        return requests

    return prepare


MISSING = [(TIMM, CONFIG), (TRANSFORMERS, CONFIG), (TRANSFORMERS, PREPROCESSOR)]


def without(model, missing):
    return {file: content for file, content in model.items() if file != missing}


@pytest.mark.parametrize(("model", "missing"), MISSING)
def test_a_config_that_the_cache_lacks_is_fetched_at_the_weights_revision(hub, model, missing):
    requests = hub(served=model, cached=without(model, missing))
    assert weight_files.find(NAME).resize_crop.resample == "bicubic"
    assert requests == [(missing, REVISION)]


@pytest.mark.parametrize(("model", "missing"), MISSING)
def test_weights_whose_config_cannot_be_fetched_are_refused(hub, model, missing):
    hub(served={}, cached=without(model, missing))
    with pytest.raises(hx.UserError, match=f"needs its {missing}.*give their folder"):
        weight_files.find(NAME)


@pytest.mark.parametrize("model", [TIMM, TRANSFORMERS])
def test_a_model_is_fetched_once_and_then_opens_with_no_request(hub, model):
    requests = hub(served=model, cached={})
    assert weight_files.find(NAME) == weight_files.find(NAME)
    assert [file for file, _ in requests] == list(model)


def test_weights_that_cannot_be_used_are_not_downloaded(hub):
    requests = hub(served={CONFIG: {"model_type": "gpt2"}, WEIGHTS: {}}, cached={})
    with pytest.raises(hx.UserError, match='model_type "gpt2"'):
        weight_files.find(NAME)
    assert requests == [(CONFIG, None)]


def test_a_name_that_the_hub_does_not_give_is_refused(hub):
    hub(served={}, cached={})
    with pytest.raises(hx.UserError, match="There is no folder someone/network"):
        weight_files.find(NAME)
