"""A released command resumes its folder, though its recipe now has other values."""

import json

import pytest

import hyperspace_jax as hx
from hyperspace_jax.config import recipes
from tests.helpers import TINY, assert_same_bits, blobs, rewound, stored_arrays

RECIPE = "virtual_softmax:mnist"
SMALL = {name: value for name, value in TINY.items() if not name.startswith("model.")}
SMALL |= {"model.name": "mlp", "epochs": 2, "checkpoint.every_steps": 5, "checkpoint.keep": 9}
AS_RELEASED = SMALL | {"compute_dtype": "float32"}


def without_new_options(folder):
    for path in folder.rglob("run.json"):
        content = json.loads(path.read_text())
        del content["config"]["checkpoint"]["changed_defaults"]
        del content["config"]["data"]["on_device"]
        path.write_text(json.dumps(content))


def test_the_full_image_recipes_are_in_bfloat16_and_list_that_change():
    for paper, named in recipes.papers().items():
        for name in named:
            config = hx.get_config(f"{paper}:{name}")
            is_narrow = config.model.name not in ("mlp", "cnn")
            assert (config.compute_dtype == "bfloat16") == is_narrow
            assert bool(config.checkpoint.changed_defaults) == is_narrow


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
