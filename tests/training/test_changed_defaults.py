"""A released command resumes its folder, though its recipe now has other values."""

import json

import numpy as np
import pytest

import hyperspace_jax as hx
from hyperspace_jax.models.iresnet import IResNet50
from hyperspace_jax.options import recipes
from tests.helpers import TINY, assert_same_bits, blobs, loaded, rewound, stored_arrays

RECIPE = "virtual_softmax:mnist"
SMALL = {name: value for name, value in TINY.items() if not name.startswith("model.")}
SMALL |= {"model.name": "mlp", "epochs": 2, "checkpoint.every_steps": 5, "checkpoint.keep": 9}
AS_RELEASED = SMALL | {"compute_dtype": "float32"}


def without_new_options(folder):
    for path in folder.rglob("run.json"):
        content = json.loads(path.read_text())
        del content["config"]["checkpoint"]["changed_defaults"]
        del content["config"]["data"]["on_device"]
        content["config"]["model"].pop("fixed_feature_scale", None)
        path.write_text(json.dumps(content))


def test_the_full_image_recipes_are_in_bfloat16_and_list_that_change():
    for paper, named in recipes.papers().items():
        for name in named:
            config = hx.get_config(f"{paper}:{name}")
            is_narrow = config.model.name not in ("mlp", "cnn")
            assert (config.compute_dtype == "bfloat16") == is_narrow
            if (paper, name) != ("virtual_softmax", "cifar100_resnet18"):  # It never had float32.
                assert ("compute_dtype" in str(config.checkpoint.changed_defaults)) == is_narrow


def test_a_run_goes_on_with_its_stored_value_unless_the_user_names_the_new_one(tmp_path):
    hx.train(hx.get_config(RECIPE, AS_RELEASED), tmp_path / "whole", data=blobs())
    without_new_options(tmp_path)
    stopped = rewound(tmp_path / "whole", tmp_path / "stopped", 5)
    for other in ({"compute_dtype": "bfloat16"}, {"seed": 1}):
        with pytest.raises(hx.UserError, match=f"another run: {next(iter(other))} was [^;]*$"):
            hx.train(hx.get_config(RECIPE, SMALL | other), stopped, data=blobs())
    assigned = hx.get_config(RECIPE, SMALL)
    assigned.compute_dtype = "bfloat16"
    with pytest.raises(hx.UserError, match="compute_dtype was"):
        hx.train(assigned, stopped, data=blobs())
    with pytest.warns(UserWarning, match="keeps compute_dtype=float32"):
        hx.train(hx.get_config(RECIPE, SMALL), stopped, data=blobs())
    assert_same_bits(stored_arrays(stopped), stored_arrays(tmp_path / "whole"))


def test_a_sweeps_further_runs_get_the_value_of_its_first(tmp_path):
    hx.sweep(hx.get_config(RECIPE, AS_RELEASED), tmp_path, seeds=[0], data=blobs())
    without_new_options(tmp_path)
    with pytest.warns(UserWarning, match="keeps compute_dtype=float32"):
        (row,) = hx.sweep(hx.get_config(RECIPE, SMALL), tmp_path, seeds=[0, 1], data=blobs())
    runs = [hx.load_run(path.parent) for path in tmp_path.rglob("run.json")]
    assert row["seeds"] == 2 and {run.config.compute_dtype for run in runs} == {"float32"}


def test_a_tree_run_goes_on_in_the_flat_ball_that_it_began_in(tmp_path):
    small = TINY | {"epochs": 2, "checkpoint.every_steps": 5, "evaluation.probes": False}
    given = {"data": blobs(), "tree": hx.LabelTree.from_paths(["a/0", "a/1", "b/2"], range(3))}
    former = {"tree.typical_norm": 0.5, "tree_loss.cpcc_weight": 3.0, "checkpoint.keep": 9}
    hx.train(hx.get_config("hypstructure:vectors", small | former), tmp_path / "whole", **given)
    without_new_options(tmp_path)
    stopped = rewound(tmp_path / "whole", tmp_path / "stopped", 5)
    with pytest.warns(UserWarning, match="keeps tree.typical_norm=0.5, tree_loss.cpcc_weight=3"):
        hx.train(hx.get_config("hypstructure:vectors", small), stopped, **given)
    assert_same_bits(stored_arrays(stopped), stored_arrays(tmp_path / "whole"))


@pytest.mark.parametrize(
    ("overrides", "tree"), [({"tree.curvature": 1}, "digits"), ({"tree_loss.name": "none"}, None)]
)
def test_a_recipes_new_value_is_not_refused_where_the_old_one_had_no_effect(overrides, tree):
    manifest, _ = loaded(hx.get_config("hypstructure:vectors", overrides), "digits", tree)
    assert (manifest.tree is None) == (tree is None)
    with pytest.raises(hx.UserError, match=r"tree\.typical_norm has no effect"):
        told = overrides | {"tree.typical_norm": 2.5}
        loaded(hx.get_config("hypstructure:vectors", told), "digits", tree)


def test_the_face_recipes_fix_the_feature_scale():
    for name in ("casia_webface", "ms1mv2", "d_lord"):
        config = hx.get_config(f"distarc:{name}")
        assert config.model.fixed_feature_scale
        assert len(config.checkpoint.changed_defaults) == 2


def test_a_run_that_is_older_than_a_models_option_goes_on_with_its_default(tmp_path, monkeypatch):
    monkeypatch.setattr(IResNet50, "depths", (1, 1, 1, 1))
    small = {"epochs": 1, "batch_size": 8, "num_devices": 1, "checkpoint.every_steps": 1}
    small |= {"data.image_size": None, "data.validation_fraction": 0, "checkpoint.keep_best": False}
    small |= {"faces.verify": (), "faces.flip": False, "checkpoint.keep": 9, "logging.plots": False}
    faces = np.random.default_rng(0).integers(0, 256, (16, 8, 8, 3), np.uint8)

    def train(folder, overrides):
        config = hx.get_config("distarc:casia_webface", small | overrides)
        return hx.train(config, folder, data={"x_train": faces, "y_train": np.arange(16) % 2})

    train(tmp_path / "whole", {"model.fixed_feature_scale": False, "compute_dtype": "float32"})
    without_new_options(tmp_path)
    stopped = rewound(tmp_path / "whole", tmp_path / "stopped", 1)
    with pytest.raises(hx.UserError, match=r"fixed_feature_scale was False and is now True\."):
        train(stopped, {"model.fixed_feature_scale": True})
    with pytest.warns(UserWarning, match="float32, model.fixed_feature_scale=False"):
        assert train(stopped, {}).embed(faces).shape == (16, 512)
    assert_same_bits(resumed := stored_arrays(stopped), stored_arrays(tmp_path / "whole"))
    assert (resumed["params.encoder.backbone.features.scale"] != 1).any()
