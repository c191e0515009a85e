"""All that release f1d262e stored opens, and whatever it left unfinished resumes."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import hyperspace_jax as hx
from hyperspace_jax.cli.main import main
from tests import own_parts
from tests.helpers import assert_close, rewound, snapshot
from tests.stored import second_release as calls

STORED = Path(__file__).parent / "f1d262e"
THEN, X = dict(np.load(STORED / "answers.npz")), calls.DATA["x_test"]


@pytest.fixture
def release(tmp_path):
    return shutil.copytree(STORED, tmp_path / "copy")


def test_runs_and_detectors_give_the_answers_that_they_gave_and_are_not_rewritten(release):
    before = snapshot(release)
    for name in ("own", "pairs", "detecting", "tuned"):
        own = {"model": own_parts.Net, "loss": calls.doubled} if name == "own" else {}
        run = hx.load_run(release / name, **own)
        assert_close(run.embed(X), THEN[f"{name}/embed"], 1e-4)
        assert run.predict(X).tolist() == THEN[f"{name}/predict"].tolist()
        assert run.results == json.loads((run.workdir / "results.json").read_text())
    detectors = hx.load_run(release / "detecting").detectors
    assert sorted(detectors) == ["energy", "hac", "knn(k=3)"]
    for name, detector in detectors.items():
        assert_close(detector.score(THEN["detecting/embed"]), THEN[f"detecting/{name}"], 1e-4)

    calls.pairs(release / "pairs")
    calls.tuned(release / "tuned", release / "detecting")
    assert main(["train", f"--workdir={release / 'pairs'}", f"--data={release / 'data.npz'}"]) == 0
    assert snapshot(release) == before
    then = hx.load_run(release / "own").results  # Its evaluator has no probe, and is run again.
    now = calls.own(release / "own").results
    del then["val/ece"]  # Its loss has no logits.
    assert {name: now[name] for name in then} == pytest.approx(then)


def test_the_unfinished_run_resumes_with_its_stored_config(release):
    folder, photos = release / "unfinished", release / "photos"
    assert main(["train", f"--workdir={folder}", f"--data={photos}"]) == 0
    embeddings = calls.images(folder, photos).embed(sorted(photos.rglob("*.png")))
    assert_close(embeddings, THEN["unfinished/embed"], 1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "step"), [("own", 60), ("pairs", 20), ("tuned", 7)])
def test_each_kind_of_run_resumes_to_the_same_end(release, name, step):
    stopped = rewound(release / name, release / "stopped", step)
    run = getattr(calls, name)(stopped, *[release / "detecting"] * (name == "tuned"))
    assert_close(run.embed(X), THEN[f"{name}/embed"], 1e-3)
    if name == "own":  # It has gained its probes.
        with pytest.raises(hx.UserError, match="computes something else"):
            hx.load_run(stopped, loss=hx.losses.cross_entropy).predict(X)


@pytest.mark.slow
def test_a_run_that_stopped_early_is_evaluated_again_and_the_run_that_it_started_still_matches(
    release,
):
    run = calls.detecting(release / "detecting", ["msp"])
    assert_close(run.embed(X), THEN["detecting/embed"], 1e-4)
    assert [path.name for path in (run.workdir / "detectors").iterdir()] == ["msp.npz"]
    assert not (run.workdir / "plots/scores_hac.png").exists()
    assert calls.tuned(release / "tuned", run.workdir).step == 14


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sweep", "unfinished_sweep"])
def test_sweeps_are_tabulated_and_go_on(release, name):
    assert hx.tabulate(release / "sweep").to_frame().shape == (2, 1)
    rows = calls.sweep(release / name)
    assert [row["accuracy"] for row in rows] == pytest.approx(THEN["sweep/accuracy"])
    assert all("macro_f1/std" in row for row in rows)


@pytest.mark.slow
def test_reports_take_every_folder_and_the_other_outputs_can_be_written_again(release):
    for name in ("detecting", "pairs", "own", "sweep", "evaluated"):
        assert hx.report(release / name).stat().st_size
    detector = hx.ood.load(release / "compared/detectors/energy.npz")
    calls.compared(release / "compared")
    again = hx.ood.load(release / "compared/detectors/energy.npz")
    assert_close(again.score(X), detector.score(X), 1e-3)
    then = json.loads((release / "evaluated/results.json").read_text())
    assert hx.evaluate(calls.DATA, out=release / "evaluated") == pytest.approx(then, abs=1e-3)
    out = f"--out={release / 'clustered'}"
    assert main(["cluster", str(release / "data.npz"), "--clusters=3", out]) == 0
