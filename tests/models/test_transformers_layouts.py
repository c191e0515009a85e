"""DINOv2 and ResNet in the layout of transformers, from made-up weights."""

import json

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file, save_file

import hyperspace_jax as hx
from hyperspace_jax.models import weight_files
from tests.formats import class_folders, picture
from tests.helpers import stored_arrays

pytestmark = pytest.mark.slow

SCALING = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.3, 0.4], "resample": 3}
BIT = {"image_processor_type": "BitImageProcessor", "size": {"shortest_edge": 10}, "crop_size": 8}
CONVNEXT = {"feature_extractor_type": "ConvNextFeatureExtractor", "size": 8, "crop_pct": 0.8}
DINOV2 = {"model_type": "dinov2", "hidden_size": 64, "num_hidden_layers": 2, "patch_size": 4}
RESNET = {"model_type": "resnet", "layer_type": "basic", "depths": [2, 2, 2, 2]}
RESNET |= {"hidden_sizes": [64, 128, 256, 512], "id2label": {"1": "dog", "0": "cat"}}


def saved(folder, shapes, config, preprocessor):
    random = np.random.default_rng(0)
    arrays = {name: random.normal(0, 0.03, shape) for name, shape in shapes.items()}
    arrays = {name: (x + name.endswith("running_var")).astype("f2") for name, x in arrays.items()}
    folder.mkdir()
    save_file(arrays, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "preprocessor_config.json").write_text(json.dumps(SCALING | preprocessor))
    return folder


def dinov2_shapes():
    shapes = {"cls_token": (1, 1, 64), "mask_token": (1, 64), "position_embeddings": (1, 10, 64)}
    shapes = {f"embeddings.{name}": shape for name, shape in shapes.items()}
    parts = {"embeddings.patch_embeddings.projection": (64, 3, 4, 4), "layernorm": (64,)}
    block = {f"attention.attention.{part}": (64, 64) for part in ("query", "key", "value")}
    block |= {"attention.output.dense": (64, 64), "norm1": (64,), "norm2": (64,)}
    block |= {"mlp.fc1": (256, 64), "mlp.fc2": (64, 256)}
    for at in range(2):
        parts |= {f"encoder.layer.{at}.{name}": shape for name, shape in block.items()}
        shapes |= {f"encoder.layer.{at}.layer_scale{n}.lambda1": (64,) for n in (1, 2)}
    for name, shape in parts.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    return shapes


def resnet18_shapes():
    convs, before = {"embedder.embedder": (64, 3, 7, 7)}, 64
    for stage, width in enumerate((64, 128, 256, 512)):
        blocks = f"encoder.stages.{stage}.layers"
        convs |= {f"{blocks}.{b}.layer.{at}": (width, width, 3, 3) for b in (0, 1) for at in (0, 1)}
        if stage:
            convs[f"{blocks}.0.layer.0"] = (width, before, 3, 3)
            convs[f"{blocks}.0.shortcut"] = (width, before, 1, 1)
        before = width
    shapes = {"classifier.1.weight": (2, 512), "classifier.1.bias": (2,)}
    for name, shape in convs.items():
        shapes[f"resnet.{name}.convolution.weight"] = shape
        for part in ("weight", "bias", "running_mean", "running_var"):
            shapes[f"resnet.{name}.normalization.{part}"] = shape[:1]
    return shapes


def fine_tuned(model, tmp_path):
    chosen = {"model": model, "epochs": 1, "batch_size": 8, "num_devices": 1}
    config = hx.get_config("virtual_softmax:images", chosen | {"logging.plots": False})
    run = hx.train(config, tmp_path / "run", data=class_folders(tmp_path / "photos"))
    assert hx.load_run(run.workdir).evaluate() == pytest.approx(run.results, abs=1e-5)
    return stored_arrays(run.workdir)


def assert_moved_a_little(end, start):
    assert 0 < np.abs(end - start).max() < 0.02


def test_dinov2_fine_tunes(tmp_path):
    folder = saved(tmp_path / "weights", dinov2_shapes(), DINOV2, BIT)
    model = {"name": "dinov2", "pretrained": folder, "width": 64, "depth": 2, "patch_size": 4}
    stored = fine_tuned(model | {"frozen": "blocks.0"}, tmp_path)
    given = load_file(folder / "model.safetensors")
    np.testing.assert_array_equal(
        stored["variables.encoder.backbone.blocks.0.layer_scale1"],
        given["encoder.layer.0.layer_scale1.lambda1"],
    )
    assert_moved_a_little(
        stored["params.encoder.backbone.blocks.1.layer_scale2"],
        given["encoder.layer.1.layer_scale2.lambda1"],
    )


def test_a_dinov2_of_another_size_names_the_options_that_it_needs(tmp_path):
    folder = saved(tmp_path / "weights", dinov2_shapes(), DINOV2, BIT)
    with pytest.raises(hx.UserError, match=r"model\.width=64, model\.depth=2\."):
        fine_tuned({"name": "dinov2", "pretrained": folder, "patch_size": 4, "depth": 1}, tmp_path)


def test_a_dinov2_whose_classifier_reads_the_patches_only_embeds(tmp_path):
    shapes = {f"dinov2.{name}": shape for name, shape in dinov2_shapes().items()}
    shapes |= {"classifier.weight": (2, 128), "classifier.bias": (2,)}
    backbone = hx.load_backbone(saved(tmp_path / "weights", shapes, DINOV2, BIT))
    assert backbone.embed(picture(8, 8)[None]).shape == (1, 64)
    with pytest.raises(hx.UserError, match="takes 128 values"):
        backbone.predict(picture(8, 8)[None])


@pytest.mark.long
def test_a_resnet_classifies_and_fine_tunes(tmp_path):
    folder = saved(tmp_path / "weights", resnet18_shapes(), RESNET, CONVNEXT)
    backbone, given = hx.load_backbone(folder), load_file(folder / "model.safetensors")
    assert backbone.class_names == ("cat", "dog")
    assert backbone.predict(picture(8, 8)[None]).shape == (1,)
    stored = fine_tuned({"name": "resnet18", "pretrained": folder}, tmp_path)
    for ours, theirs in (("conv2", "layer.1"), ("downsample.0", "shortcut")):
        assert_moved_a_little(
            stored[f"params.encoder.backbone.layer2.0.{ours}.kernel"].transpose(3, 2, 0, 1),
            given[f"resnet.encoder.stages.1.layers.0.{theirs}.convolution.weight"],
        )


@pytest.mark.parametrize(
    ("config", "preprocessor", "field"),
    [
        (DINOV2 | {"use_swiglu_ffn": True}, BIT, "use_swiglu_ffn=True"),
        (DINOV2 | {"model_type": "dinov2_with_registers"}, BIT, "model_type .*registers"),
        (DINOV2 | {"num_attention_heads": 2}, BIT, "num_attention_heads=2"),
        (DINOV2 | {"layer_norm_eps": 1e-5}, BIT, "layer_norm_eps=1e-05"),
        (DINOV2, BIT | {"do_center_crop": False}, "do_center_crop=False"),
        (DINOV2, BIT | {"crop_size": 12}, "crop_size that keeps 1.2"),
        (DINOV2, BIT | {"crop_size": {"height": 8, "width": 4}}, "crop_size="),
        (DINOV2, BIT | {"size": {"height": 8, "width": 8}}, "size="),
        (DINOV2, BIT | {"image_processor_type": "Other"}, "image_processor_type=Other"),
        (RESNET | {"downsample_in_bottleneck": True}, CONVNEXT, "downsample_in_bottleneck=True"),
        (RESNET | {"downsample_in_first_stage": True}, CONVNEXT, "downsample_in_first_stage=True"),
        (RESNET | {"hidden_act": "silu"}, CONVNEXT, "hidden_act=silu"),
        (RESNET | {"depths": [3, 4, 23, 3]}, CONVNEXT, r"depths=\[3, 4, 23, 3\]"),
        (RESNET | {"hidden_sizes": [8, 8, 8, 8]}, CONVNEXT, r"hidden_sizes=\[8, 8, 8, 8\]"),
        (RESNET | {"layer_type": "other"}, CONVNEXT, "layer_type=other"),
        (RESNET, CONVNEXT | {"resample": 0}, "resample=0"),
        (RESNET, CONVNEXT | {"do_normalize": False}, "do_normalize=False"),
        (RESNET | {"depths": None}, CONVNEXT, "cannot be used"),
    ],
)
def test_a_config_that_we_cannot_follow_is_refused_by_field(tmp_path, config, preprocessor, field):
    with pytest.raises(hx.UserError, match=field):
        hx.load_backbone(saved(tmp_path / "weights", {}, config, preprocessor))


@pytest.mark.parametrize(
    ("preprocessor", "shorter", "side"),
    [(BIT, 10, 8), (CONVNEXT, 10, 8), (BIT | {"size": 29, "crop_size": 15}, 29, 15)],
)
def test_a_crop_that_cannot_be_central_starts_earlier(tmp_path, preprocessor, shorter, side):
    resize_crop = weight_files.find(
        str(saved(tmp_path / "w", {}, RESNET, preprocessor))
    ).resize_crop
    pixels, top = picture(shorter, side + 15), (shorter - side) // 2
    expected = pixels[top : top + side, 7 : 7 + side]
    np.testing.assert_array_equal(resize_crop.apply(Image.fromarray(pixels)), expected)


def test_convnexts_processor_crops_nothing_from_384_pixels_on(tmp_path):
    folder = saved(tmp_path / "weights", {}, RESNET, CONVNEXT | {"size": 384})
    assert weight_files.find(str(folder)).resize_crop.keep is None


def test_a_folder_with_no_preprocessor_gets_the_usual_one_and_a_warning(tmp_path):
    (saved(tmp_path / "weights", {}, DINOV2, BIT) / "preprocessor_config.json").unlink()
    with pytest.warns(UserWarning, match="no preprocessor_config.json"):
        assert weight_files.find(str(tmp_path / "weights")).resize_crop.keep == 224 / 256
