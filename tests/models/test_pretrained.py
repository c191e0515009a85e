import json
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from safetensors.numpy import load_file, save_file

import hyperspace_jax as hx
from hyperspace_jax.cli.main import main
from hyperspace_jax.models import layers, weight_files, weight_loading
from tests import helpers
from tests.formats import class_folders, picture, write_image
from tests.helpers import (
    assert_close,
    cached_weights,
    real_data,
    reference,
    stored_arrays,
    tiny_config,
)

pytestmark = pytest.mark.slow

RESNET18, VIT = "timm/resnet18.a1_in1k", "google/vit-base-patch16-224"
DINOV2, RESNET50 = "facebook/dinov2-small", "microsoft/resnet-50"


def abstract(name, shape, dim, **options):
    return nnx.eval_shape(lambda: helpers.model(name, shape, dim, **options))


# As torchvision, InsightFace and transformers count them, with any classifier of 1,000 classes.
@pytest.mark.parametrize(
    ("name", "side", "dim", "options", "count"),
    [
        ("resnet18", 224, 1000, {}, 11_689_512),
        ("resnet18", 32, 10, {"stem": "small"}, 11_173_962),
        ("resnet34", 224, 1000, {}, 21_797_672),
        ("resnet50", 224, 1000, {}, 25_557_032),
        ("iresnet50", 112, 512, {"projection": False}, 43_590_848),
        ("iresnet100", 112, 512, {"projection": False}, 65_156_160),
        ("vit", 224, 1000, {}, 86_567_656),
        ("dinov2", 518, 384, {"projection": False}, 22_056_576 - 384),  # With no mask token.
    ],
)
def test_the_networks_have_their_published_sizes(name, side, dim, options, count):
    params = nnx.state(abstract(name, (side, side, 3), dim, **options), nnx.Param)
    assert sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(params)) == count


@pytest.mark.parametrize(("shape", "stride"), [((1, 1), 1), ((2, 2), 2), ((2, 5), 1), ((5, 2), 2)])
def test_the_shortcut_for_tiny_maps_is_a_convolution(shape, stride):
    maps = jax.random.normal(jax.random.key(0), (2, *shape, 4))
    layer = layers.conv(4, 3, 3, stride, jnp.float32, nnx.Rngs(0))
    found, layer.conv_general_dilated = layer(maps), jax.lax.conv_general_dilated
    assert_close(found, layer(maps))


@pytest.mark.parametrize("name", [RESNET18, "timm/resnet50.a1_in1k", VIT, DINOV2, RESNET50])
def test_features_and_logits_match_pytorchs(name, tmp_path, monkeypatch):
    cached_weights(name)
    monkeypatch.setattr("hyperspace_jax.models.backbone._IMAGES_PER_DEVICE", 1)
    expected, side = reference("backbones"), 56 if name == DINOV2 else 48
    photos = [tmp_path / "photo.png", tmp_path / "odd.png"]
    for path, width in zip(photos, (301, 304), strict=True):
        write_image(path, picture(260, width))
    own_size, small = hx.load_backbone(name), hx.load_backbone(name, image_size=side)
    features = own_size.embed(photos)
    assert_close(features[:1], expected[f"{name} file"], 1e-3)
    assert_close(features[1:], expected[f"{name} odd crop"], 1e-3)
    assert_close(small.embed(picture(side, side)[None]), expected[f"{name} other size"], 1e-3)
    if name != DINOV2:
        weight, bias = own_size._classifier["weight"], own_size._classifier["bias"]
        assert_close(features[:1] @ weight.T + bias, expected[f"{name} logits"], 1e-3)
        assert own_size.predict(photos[:1]) == expected[f"{name} label"]
    if name in (VIT, RESNET50):
        assert own_size.class_names[1] == "goldfish, Carassius auratus"


def test_resnet18_gives_cifar100_features():
    cached_weights(RESNET18)
    images, stored = (
        np.load(real_data(f"{n}.npz"))["x_test"][:8] for n in ("cifar100", "cifar100_features")
    )
    errors = hx.load_backbone(RESNET18, image_size=128).embed(images) - stored
    assert (np.linalg.norm(errors, axis=1) < 0.02 * np.linalg.norm(stored, axis=1)).all()


def test_a_folder_of_images_becomes_input_for_ood_with_no_training(tmp_path, monkeypatch):
    cached_weights(RESNET18)
    monkeypatch.chdir(tmp_path)
    class_folders(tmp_path / "photos")
    for command, out in (("embed", "e.npz"), ("predict", "p.csv")):
        assert main([command, RESNET18, "photos", "--image-size=32", f"--out={out}"]) == 0
    assert np.load("e.npz")["x_train"].shape == (24, 512)
    assert (tmp_path / "p.csv").read_text().startswith("id,label,confidence\ncat/cat_0001.png,")
    assert main(["ood", "e.npz", "--out=detectors", "--detector=knn(k=1)"]) == 0
    assert main(["embed", "photos/absent", "photos", "--out=f.npz"]) == 2  # And asks no hub.


@pytest.fixture
def tiny_vit(tmp_path):
    """Random weights of a ViT with two blocks, named as in transformers."""
    shapes = {"cls_token": (1, 1, 64), "position_embeddings": (1, 5, 64)}
    shapes = {f"vit.embeddings.{name}": shape for name, shape in shapes.items()}
    parts = {"vit.embeddings.patch_embeddings.projection": (64, 3, 4, 4), "vit.layernorm": (64,)}
    block = {f"attention.attention.{part}": (64, 64) for part in ("query", "key", "value")}
    block |= {"attention.output.dense": (64, 64), "layernorm_before": (64,)}
    block |= {"intermediate.dense": (256, 64), "output.dense": (64, 256), "layernorm_after": (64,)}
    parts |= {f"vit.encoder.layer.{at}.{name}": s for at in range(2) for name, s in block.items()}
    for name, shape in parts.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    random, folder = np.random.default_rng(0), tmp_path / "weights"
    folder.mkdir()
    arrays = {
        name: random.normal(0, 0.1, shape).astype(np.float16) for name, shape in shapes.items()
    }
    save_file(arrays, folder / "model.safetensors")
    config = {"model_type": "vit", "hidden_size": 64, "num_hidden_layers": 2, "patch_size": 4}
    (folder / "config.json").write_text(json.dumps(config | {"image_size": 8}))
    (folder / "preprocessor_config.json").write_text('{"do_normalize": true}')
    return folder


def test_frozen_layers_keep_their_weights_and_a_run_needs_no_file_later(tiny_vit, tmp_path):
    model = {"name": "vit", "pretrained": tiny_vit, "frozen": "patches,blocks.0"}
    model |= {"width": 64, "depth": 2, "patch_size": 4}
    chosen = {"model": model, "epochs": 2, "batch_size": 8, "logging.plots": False}
    photos = class_folders(tmp_path / "photos")
    run = hx.train(hx.get_config("virtual_softmax:images", chosen), tmp_path / "run", data=photos)
    given, stored = load_file(tiny_vit / "model.safetensors"), stored_arrays(run.workdir)
    for at, kind in enumerate(("variables", "params")):
        start = given[f"vit.encoder.layer.{at}.output.dense.weight"].T
        end = stored[f"{kind}.encoder.backbone.blocks.{at}.narrow.kernel"]
        assert np.array_equal(start, end) == (kind == "variables")
    assert not [name for name in stored if name.startswith("optimizer") and "blocks.0" in name]
    (tiny_vit / "model.safetensors").unlink()
    assert hx.load_run(run.workdir).evaluate() == pytest.approx(run.results, abs=1e-5)


def test_frozen_batch_norm_keeps_its_statistics(tmp_path):
    config = tiny_config({"model.frozen": ["blocks.0"], "epochs": 1}, "distarc:images")
    stored = stored_arrays(
        hx.train(config, tmp_path / "run", data=class_folders(tmp_path / "x")).workdir
    )
    means = [stored[f"variables.encoder.backbone.blocks.{at}.norm.mean"] for at in range(2)]
    assert not means[0].any() and means[1].all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"vit.layernorm.bias": None}, "it lacks layernorm.bias"),
        ({"vit.layernorm.bias": np.zeros(3)}, r"layernorm.bias has shape \(3,\) where \(64,\)"),
        ({"vit.layernorm.bias": np.full(64, np.nan)}, "layernorm.bias is not finite"),
        ({"vit.encoder.layer.2.output.dense.bias": np.zeros(64)}, "has no blocks.2.narrow.bias"),
    ],
)
def test_weights_that_do_not_fit_are_refused_by_name_and_none_is_loaded(tiny_vit, change, message):
    arrays = load_file(tiny_vit / "model.safetensors") | change
    save_file({k: v for k, v in arrays.items() if v is not None}, tiny_vit / "model.safetensors")
    model = abstract("vit", (8, 8, 3), 5, width=64, depth=2, patch_size=4)
    with pytest.raises(hx.UserError, match=message):
        weight_loading.load(model, weight_files.find(str(tiny_vit)), "vit")
    assert not [leaf for leaf in jax.tree.leaves(nnx.state(model)) if isinstance(leaf, jax.Array)]


def test_compiled_weights_load_and_another_rescale_factor_is_refused(tiny_vit):
    x = np.random.default_rng(0).integers(0, 256, (2, 8, 8, 3), np.uint8)
    expected, arrays = (
        hx.load_backbone(tiny_vit).embed(x),
        load_file(tiny_vit / "model.safetensors"),
    )
    renamed = {f"module._orig_mod.{name}": np.array(array) for name, array in arrays.items()}
    save_file(renamed, tiny_vit / "model.safetensors")
    np.testing.assert_array_equal(hx.load_backbone(tiny_vit).embed(x), expected)
    (tiny_vit / "preprocessor_config.json").write_text('{"rescale_factor": 1}')
    with pytest.raises(hx.UserError, match="rescale_factor=1"):
        hx.load_backbone(tiny_vit)


def test_a_bare_file_shows_its_architecture(tmp_path):
    names = ("module.prelu.weight", "module.layer3.13.conv1.weight")
    save_file({name: np.zeros(1) for name in names}, tmp_path / "face.safetensors")
    with pytest.warns(UserWarning, match="as is usual for iresnet50"):
        assert weight_files.find(str(tmp_path / "face.safetensors")).resize_crop.height == 112


def test_other_mistakes_with_weights_are_named(tiny_vit, tmp_path):
    def refused(message, overrides, rows):
        with pytest.raises(hx.UserError, match=message):
            config = hx.get_config("distarc:images", overrides)
            hx.train(config, tmp_path / "run", data={"x_train": rows, "y_train": [0, 1] * 2})

    pixels = np.zeros((4, 8, 8, 3), np.uint8)
    refused('holds a vit, but model.name is "cnn"', {"model.pretrained": tiny_vit}, pixels)
    refused("type uint8", {"model.pretrained": tiny_vit}, pixels / 255)
    refused('no layer "block.0".*"blocks.0"', {"model.frozen": "block.0"}, pixels)
    refused("holds no image files.*model.input_size", {"data.image_size": 4}, pixels)
    (tiny_vit / "model.safetensors").write_bytes(b"PK\x03\x04 as PyTorch saves")
    with pytest.raises(hx.UserError, match="not a safetensors file"):
        hx.load_backbone(tiny_vit)
