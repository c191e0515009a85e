import shutil

import jax
import numpy as np
import pandas as pd
import pytest

import hyperspace_jax as hx
from hyperspace_jax.cli.main import main
from hyperspace_jax.plots.explorer.points import Points
from tests import text_models
from tests.helpers import tiny_config

pytestmark = pytest.mark.slow

TEXTS, LABELS = text_models.requests(150)
SPLITS = ["train"] * 96 + ["val"] * 24 + ["test"] * 30
TABLE = pd.DataFrame({"text": TEXTS, "label": LABELS, "source": "mail", "split": SPLITS})
STRANGE = [f"where is my card {number}" for number in range(12)]
TREE = hx.LabelTree.from_paths(
    ["weather/rain", "weather/snow", "money/bill"], ["bill", "rain", "snow"]
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("text")
    text_models.write(folder / "weights")
    strange = pd.DataFrame({"text": STRANGE, "split": "ood_cards"})
    pd.concat([TABLE, strange]).to_csv(folder / "requests.csv", index=False)
    (folder / "new.csv").write_text("text\nrain, a b c\nwhere is my card\n")
    return folder


def config(folder, **options):
    shared = {"model.pretrained": str(folder / "weights"), "batch_size": 24, "num_devices": 2}
    shared |= {"sampler.per_class": 8, "logging.plots": False, "logging.progress": False}
    return hx.get_config("metric_learning:text", shared | options)


@pytest.fixture(scope="module")
def run(folder):
    weights = shutil.copytree(folder / "weights", folder / "gone/weights")
    options = {"loss.name": "normface", "epochs": 40, "optimizer.learning_rate": 0.01}
    options |= {
        "optimizer.head_rate_scale": 1,
        "tree_loss.name": "hypstructure",
        "model.frozen": (),
    }
    options |= {
        "ood.detectors": ["knn"],
        "logging.plots": True,
        "logging.validate_every_epochs": 20,
    }
    hx.train(
        config(weights.parent, **options), folder / "run", data=folder / "requests.csv", tree=TREE
    )
    shutil.rmtree(weights)  # The run has its own weights and tokenizer.
    return hx.load_run(shutil.move(folder / "run", folder / "moved"))


def test_fine_tuning_beats_the_frozen_encoder_which_is_the_backbone(folder, run, tmp_path):
    frozen = hx.train(config(folder, epochs=0), tmp_path, data=TABLE)
    expected = hx.load_backbone(folder / "weights").embed(TEXTS[:8])
    np.testing.assert_allclose(frozen.embed(TEXTS[:8]), expected, atol=1e-5)
    assert run.results["map@r"] > 0.9 > 0.6 > frozen.results["map@r"]
    assert {"cpcc/poincare", "ood/knn/cards/auroc"} <= {*run.results}


def test_a_run_takes_strings_of_any_length(run):
    texts = ["snow", "a b c d e f g h i j k l m bill n o p", "rain " * 100]
    with pytest.warns(UserWarning, match="1 of 3 texts are longer than 40"):
        assert run.predict(texts).tolist() == ["snow", "bill", "rain"]


def test_evaluating_leaves_out_copies_of_training_texts_in_any_letter_case(run):
    new, labels = text_models.requests(30, seed=1)
    found = run.evaluate(([*new, *map(str.upper, TEXTS[:6])], labels + LABELS[:6]))
    assert found["left_out/test"] == 6 and found["accuracy"] > 0.9
    assert run.evaluate()["map@r"] == pytest.approx(run.results["map@r"])


def test_the_explorer_shows_the_texts(run):
    points = Points.load(run.workdir / "plots/explorer.npz")
    assert points.texts.tolist() == TEXTS[120:]
    assert TEXTS[-1] in hx.report(run.workdir).read_text()


def test_the_export_takes_token_ids_of_any_length(run, tmp_path):
    run.export(tmp_path / "model.jax")
    exported = jax.export.deserialize(bytearray((tmp_path / "model.jax").read_bytes()))
    ids = [text_models.VOCABULARY.index(token) for token in ("[CLS]", "snow", "[SEP]")]
    found = exported.call(np.array([[*ids, -1, -1]], np.int32))
    np.testing.assert_allclose(found, run.embed(["snow"]), atol=1e-5)


def test_a_further_run_starts_from_it_on_longer_texts(folder, run, tmp_path):
    texts, labels = text_models.requests(48, seed=2)
    options = {"init_from": str(run.workdir), "epochs": 0, "model.pretrained": None}
    further = hx.train(
        config(folder, **options), tmp_path, data=([f"so so so {t}" for t in texts], labels)
    )
    np.testing.assert_allclose(further.embed(["snow"]), run.embed(["snow"]), atol=1e-5)


def test_pairs_and_held_out_classes_work_on_text(folder, tmp_path):
    options = {"loss.name": "sphere_pair", "loss.reconstruction_weight": 0, "pairs.count": 48}
    chosen = config(folder, **options, **{"sampler.per_class": None, "clusters.count": 3})
    assert "cluster_accuracy" in hx.train(chosen, tmp_path / "pairs", data=TABLE).results
    options = {"data.ood_classes": ["bill"], "ood.detectors": ["knn"], "epochs": 0}
    chosen = config(folder, **options, **{"sampler.per_class": 12})
    found = hx.train(chosen, tmp_path / "ood", data=TABLE).results
    assert "ood/knn/held_out_classes/auroc" in found


def test_a_table_of_text_goes_to_each_command(folder, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    weights, table, new = (str(folder / n) for n in ("weights", "requests.csv", "new.csv"))
    for words in (
        ["embed", weights, table, "--out", "e.csv"],
        ["ood", "e.csv", "--out", "of_embeddings", "--detector", "knn"],
        ["ood", table, "--encoder", weights, "--out", "of_text", "--detector", "knn"],
        ["flag", "of_text/detectors/knn.npz", new, "--out", "flags.csv"],
        ["cluster", table, "--encoder", weights, "--out", "groups", "--clusters", "3"],
        ["neighbors", new, "--run", weights, "--k", "1", "--out", "near.csv"],
        ["predict", str(run.workdir), new, "--out", "labels.csv"],
    ):
        assert main(words) == 0
    direct, by_file = (
        pd.read_json(f"{n}/results.json", typ="series") for n in ("of_text", "of_embeddings")
    )
    pd.testing.assert_series_equal(direct, by_file, atol=1e-5)
    scores = hx.ood.load("of_text/detectors/knn.npz").score(
        hx.load_backbone(weights).embed(["rain, a b c", "where is my card"])
    )
    np.testing.assert_allclose(pd.read_csv("flags.csv")["score"], scores, atol=1e-5)
    assert pd.read_csv("groups/clusters.csv")["text"].tolist()[:3] == TEXTS[:3]
    assert pd.read_csv("labels.csv").loc[0, ["label", "text"]].tolist() == ["rain", "rain, a b c"]


def test_a_detector_refuses_an_encoder_that_has_changed(folder, tmp_path, capsys):
    weights = text_models.write(tmp_path / "weights")
    hx.compare_detectors(TABLE, tmp_path / "out", detectors=["ssd"], encoder=str(weights))
    text_models.write(weights, seed=1)
    words = [tmp_path / "out/detectors/ssd.npz", folder / "new.csv", "--out", tmp_path / "f.csv"]
    assert main(["flag", *map(str, words)]) == 2
    assert "other weights" in capsys.readouterr().err


def test_cut_texts_are_counted_once_over_all_splits(folder, tmp_path):
    with pytest.warns(UserWarning, match="texts are longer") as said:
        hx.train(config(folder, epochs=0, **{"data.max_tokens": 9}), tmp_path, data=TABLE)
    count = sum(len(text.split()) > 7 for text in TEXTS)
    assert [str(w.message) for w in said if "longer" in str(w.message)] == [
        f"The data: {count} of 150 texts are longer than 9 tokens, so only their starts are read."
    ]


@pytest.mark.parametrize(
    ("options", "data", "message"),
    [
        ({}, "digits", "no texts, and this network reads text"),
        ({"augment.noise": 0.1}, TABLE, "augment.noise is not for text"),
        ({"data.max_tokens": 49}, TABLE, "from 3 to the model's 48"),
        ({"model.name": "mlp"}, TABLE, 'Set it to "bert"'),
        ({"model.epsilon": 0.1}, TABLE, "follows the weights"),
        ({}, TABLE.assign(text=["", *TEXTS[1:]]), 'row 0: column "text" is empty'),
    ],
)
def test_mistakes_are_named(folder, tmp_path, options, data, message):
    with pytest.raises(hx.UserError, match=message):
        hx.train(config(folder, **options), tmp_path, data=data)


def test_a_recipe_for_numbers_points_to_the_one_for_text(tmp_path):
    with pytest.raises(hx.UserError, match=r"holds text.*metric_learning:text"):
        hx.train(tiny_config(), tmp_path, data=TABLE)
