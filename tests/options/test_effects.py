"""An option that has no effect is refused if the user has set it, and otherwise ignored."""

import copy

import pytest

import hyperspace_jax as hx
from hyperspace_jax.options import recipes
from tests.helpers import loaded

RECIPE = "hypstructure:vectors"


@pytest.mark.parametrize(
    ("overrides", "tree"), [({"tree.curvature": 1}, "digits"), ({"tree_loss.name": "none"}, None)]
)
def test_only_the_users_own_value_is_refused(overrides, tree):
    config = hx.get_config(RECIPE, overrides)
    value = config.tree.typical_norm
    request, _ = loaded(copy.deepcopy(config), "digits", tree)
    assert request.manifest.task.ball.typical_norm != value

    config.tree.typical_norm = value
    for told in (config, hx.get_config(RECIPE, overrides | {"tree.typical_norm": value})):
        with pytest.raises(hx.UserError, match=r"tree\.typical_norm has no effect"):
            loaded(told, "digits", tree)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"regularizers.center.weight": 1}, 'lacks "center"'),
        ({"regularizers": ["center"], "regularizers.center.wieght": 1}, "weight"),
    ],
)
def test_a_regularisers_option_must_exist(overrides, message):
    with pytest.raises(hx.UserError, match=message):
        hx.get_config(RECIPE, overrides)


def test_the_full_image_recipes_are_in_bfloat16_and_those_for_faces_fix_the_feature_scale():
    for paper, named in recipes.papers().items():
        for config in (hx.get_config(f"{paper}:{name}") for name in named):
            is_small = config.model.name in ("mlp", "cnn", "two_convs", "conv4", "bert")
            assert (config.compute_dtype == "bfloat16") != is_small
    for name in ("casia_webface", "ms1mv2", "d_lord"):
        assert hx.get_config(f"distarc:{name}").model.fixed_feature_scale
