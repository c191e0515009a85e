"""ODIN, through a run's network."""

import shutil

import jax
import numpy as np
import pytest
from flax import nnx
from scipy.special import softmax

import hyperspace_jax as hx
from hyperspace_jax.cli.main import main
from tests import own_parts
from tests.helpers import (
    PAIR_TINY,
    assert_close,
    blobs,
    needs_eight_devices,
    numeric_gradient,
    tiny_config,
)

pytestmark = pytest.mark.slow

UNITS = np.array([1, 10, 100, 0.1, 1, 1])
DATA = {name: x * UNITS if name[0] == "x" else x for name, x in blobs(range(4)).items()}
DATA["x_val"], DATA["y_val"] = DATA["x_train"][:40] + 0.2 * UNITS, DATA["y_train"][:40]
DATA["x_ood_noise"] = 3 * UNITS * np.random.default_rng(1).normal(size=(39, 6))
STRONG = "odin(temperature=10,epsilon=0.05)"
CHOSEN = {"ood.detectors": ("odin", STRONG), "data.standardize": "feature", "epochs": 3}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("odin")
    np.savez(folder / "data.npz", **DATA)
    return hx.train(own_parts.config(CHOSEN), folder / "run", data=folder / "data.npz")


def plain_odin(run, x, temperature, epsilon):
    """The MLP in NumPy and float64, with its gradient from central differences."""
    layers = nnx.to_pure_dict(nnx.state(run.encoder.backbone, nnx.Param))
    first, last, head = jax.tree.map(
        np.float64, (layers["hidden"][0], layers["output"], run.objective.head())
    )

    def confidence(x):
        z = np.maximum(x @ first["kernel"] + first["bias"], 0) @ last["kernel"] + last["bias"]
        return softmax((z @ head[0].T + head[1]) / temperature, axis=1).max(axis=1)

    x = (x - DATA["x_train"].mean(axis=0)) / DATA["x_train"].std(axis=0)
    gradient = numeric_gradient(lambda x: confidence(x).sum(), x)
    return -confidence(x + epsilon * np.sign(gradient))


@pytest.mark.parametrize(("name", "options"), [("odin", (1000, 0.0014)), (STRONG, (10, 0.05))])
def test_scores_threshold_and_metrics_are_those_of_a_plain_odin(run, name, options):
    detector = hx.load_run(run.workdir).detectors[name]
    val, test, noise = (
        plain_odin(run, DATA[split], *options) for split in ("x_val", "x_test", "x_ood_noise")
    )
    step = np.abs(test - plain_odin(run, DATA["x_test"], options[0], 0)).mean()
    assert np.abs(detector.score(DATA["x_test"]) - test).max() < step / 20
    assert detector.threshold == pytest.approx(np.sort(val)[38], abs=step / 20)
    assert run.results[f"ood/{name}/noise/auroc"] == pytest.approx(hx.metrics.auroc(test, noise))


def test_it_is_traced_calibrated_and_evaluated_again(run, tmp_path):
    detector, x = run.detectors[STRONG], np.r_[DATA["x_test"], np.zeros((2, 6))]
    found = jax.jit(detector.score)(np.r_[x, np.nan * x[:1]])
    assert np.isnan(found[-1])
    assert_close(found[:-1], detector.score(x))
    with pytest.raises(hx.UserError, match="raw inputs"):
        jax.jit(detector.score)(run.embed(x))
    looser = detector.calibrate(DATA["x_test"], keep=0.5)
    assert repr(looser).startswith("<Detector odin")
    assert looser.is_ood(DATA["x_test"]).sum() == 19
    looser.save(tmp_path / "odin.npz")
    assert hx.ood.load(tmp_path / "odin.npz").threshold == looser.threshold
    assert run.evaluate() == pytest.approx(run.results, abs=1e-5)
    again = hx.compare_detectors(run, tmp_path / "out", detectors=[STRONG])
    assert again and again.items() <= run.results.items()


def test_flag_and_predict_give_it_raw_inputs(run, tmp_path, capsys):
    x, flags, labels = DATA["x_ood_noise"], tmp_path / "flags.csv", tmp_path / "labels.csv"
    np.save(new := tmp_path / "new.npy", x)
    detector, alone = run.detectors["odin"], tmp_path / "detectors" / "odin.npz"
    shutil.copytree(run.workdir / "detectors", alone.parent)
    command = ["flag", str(alone), str(new), f"--out={flags}"]
    for more, message in (([], "Pass --run"), (["--embedded"], "takes raw inputs")):
        assert main(command + more) == 2 and message in capsys.readouterr().err
    assert main([*command, f"--run={run.workdir}"]) == 0
    assert_close(np.loadtxt(flags, delimiter=",", skiprows=1)[:, 1], detector.score(x), 1e-7)
    assert main(["predict", str(run.workdir), str(new), f"--out={labels}"]) == 0
    assert np.loadtxt(labels, delimiter=",", skiprows=1)[:, 4].tolist() == [*detector.is_ood(x)]


@needs_eight_devices
@pytest.mark.long
def test_it_takes_pixels_and_a_sharded_head_on_eight_devices(tmp_path):
    images = blobs(range(4), (8, 8, 3))
    data = {n: np.uint8(128 + 6 * x) if n[0] == "x" else x for n, x in images.items()}
    chosen = {"ood.detectors": STRONG, "ood.keep": 0.5, "num_devices": 8, "head.shards": 2}
    chosen |= {"epochs": 2, "model.channels": (4,), "logging.plots": True}
    run, x = hx.train(tiny_config(chosen, "distarc:images"), tmp_path, data=data), data["x_test"]

    def confidence(x):
        return jax.nn.softmax(run.objective.logits(run.encoder(x)) / 10).max(axis=1)

    gradient = jax.grad(lambda x: confidence(x).sum())(x.astype("f"))
    expected = -confidence(x + 0.05 * run.encoder.std[...] * np.sign(gradient))
    for score in (run.detectors[STRONG].score, jax.jit(run.detectors[STRONG].score)):
        assert_close(score(x), expected, 1e-4)


def test_without_a_run_it_is_refused(run, tmp_path):
    assert "odin" not in hx.ood.names()
    with pytest.raises(hx.UserError, match="only a run that predicts classes"):
        hx.ood.fit("odin", DATA["x_train"])
    with pytest.raises(hx.UserError, match="only a run that predicts classes"):
        hx.compare_detectors(DATA, tmp_path, detectors=["odin"])
    with pytest.raises(hx.UserError, match="hold_out_classes cannot rank"):
        hx.compare_detectors(run, tmp_path, detectors=["odin"], hold_out_classes=1)
    with pytest.raises(hx.UserError, match=r"load_run\(workdir\)\.detectors"):
        hx.ood.load(run.workdir / "detectors/odin.npz").score(DATA["x_test"])


def test_a_run_in_which_it_cannot_work_stops_before_training(tmp_path):
    odin = {"ood.detectors": "odin"}
    for config, data, message in [
        (hx.get_config("sphere_pair:vectors", PAIR_TINY | odin), DATA, "predicts classes"),
        (own_parts.config(odin, own_parts.Bag), own_parts.tokens(), "texts or integers"),
        (tiny_config({"ood.detectors": "odin(temperature=0)"}), DATA, "temperature is 0"),
        (tiny_config({"ood.detectors": "odin(shaping=react)"}), DATA, 'no option "shaping"'),
    ]:
        with pytest.raises(hx.UserError, match=message):
            hx.train(config, tmp_path / "run", data=data)
    assert not (tmp_path / "run").exists()
