import json
import shutil

import numpy as np
import pandas as pd
import pytest

import hyperspace_jax as hx
from hyperspace_jax.models import inference
from tests import text_models
from tests.helpers import cached_weights, reference
from tests.text_models import SENTENCES

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    return text_models.write(tmp_path_factory.mktemp("weights"))


@pytest.mark.parametrize("kind", text_models.KINDS)
def test_each_kind_matches_sentence_transformers(tmp_path, kind):
    with pytest.warns(UserWarning, match="1 of 5 texts are longer than 40 tokens") as said:
        found = hx.load_backbone(text_models.write(tmp_path, kind)).embed(SENTENCES)
    np.testing.assert_allclose(found, reference("text")[kind], atol=1e-5)
    assert len(said) == 1


@pytest.mark.parametrize("name", ["sentence-transformers/all-MiniLM-L6-v2", "intfloat/e5-small-v2"])
def test_the_hubs_encoders_match_sentence_transformers(name):
    cached_weights(name, "tokenizer.json")
    expected = reference("text")[name.split("/")[1]]
    np.testing.assert_allclose(hx.load_backbone(name).embed(SENTENCES), expected, atol=1e-5)


def test_an_embedding_depends_neither_on_its_neighbours_nor_on_the_container(weights):
    texts, backbone = text_models.requests(300)[0], hx.load_backbone(weights)
    together = backbone.embed(texts)
    for few in (
        texts[:3],
        np.array(texts[:3]),
        pd.Series(texts[:3]),
        pd.DataFrame({"text": texts[:3]}),
    ):
        np.testing.assert_allclose(backbone.embed(few), together[:3], atol=1e-5)


@pytest.mark.parametrize("seed", range(5))
def test_blocks_hold_every_text_whole_in_few_shapes_with_little_padding(seed):
    lengths = -np.sort(-np.random.default_rng(seed).geometric(0.03, 20_000).clip(3, 512))
    spans = list(inference._by_length(lengths, 1024))
    assert [at for span, _, _ in spans for at in range(len(lengths))[span]] == [*range(20_000)]
    assert all(width >= lengths[span].max() for span, width, _ in spans) and len(spans) < 32
    assert sum(width * (span.stop - span.start) for span, width, _ in spans) < 1.15 * lengths.sum()


def test_a_prefix_and_a_limit_are_the_same_as_editing_the_text(weights):
    with pytest.warns(UserWarning, match="longer than 5 tokens"):
        found = hx.load_backbone(weights, prefix="so ", max_tokens=5).embed(["where is my card"])
    np.testing.assert_allclose(found, hx.load_backbone(weights).embed(["so where is"]), atol=1e-6)


def test_newer_saves_and_bare_transformers_models_open(weights, tmp_path):
    folder = shutil.copytree(weights, tmp_path / "new")
    (folder / "1_Pooling/config.json").write_text('{"pooling_mode": "mean"}')
    (folder / "sentence_bert_config.json").write_text("{}")
    (folder / "tokenizer_config.json").write_text('{"model_max_length": 1e30}')
    expected = reference("text")["mean"][:1]
    np.testing.assert_allclose(hx.load_backbone(folder).embed(SENTENCES[:1]), expected, atol=1e-5)
    (folder / "modules.json").unlink()
    bare = hx.load_backbone(folder).embed(SENTENCES[:1])
    assert np.linalg.norm(bare) > 2
    np.testing.assert_allclose(bare / np.linalg.norm(bare), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("config.json", {"hidden_act": "relu"}, "hidden_act=relu"),
        ("config.json", {"model_type": "mpnet"}, "mpnet.*xlm-roberta"),
        ("1_Pooling/config.json", {"pooling_mode_lasttoken": True}, "the pooling mean, lasttoken"),
        ("modules.json", [{"type": "models.Dense", "path": "3_Dense"}], "the module Dense"),
    ],
)
def test_what_would_be_computed_otherwise_is_refused(weights, tmp_path, file, change, message):
    path = shutil.copytree(weights, tmp_path / "odd") / file
    content = json.loads(path.read_text())
    path.write_text(json.dumps(content | change if isinstance(change, dict) else content + change))
    with pytest.raises(hx.UserError, match=message):
        hx.load_backbone(tmp_path / "odd")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (["fine", " "], "row 1 is empty"),
        (["fine", None], "row 1 is None"),
        ("one string", "a list of strings"),
        (np.zeros((2, 5)), "a list of strings"),
    ],
)
def test_what_is_no_text_is_named(weights, given, message):
    with pytest.raises(hx.UserError, match=message):
        hx.load_backbone(weights).embed(given)
