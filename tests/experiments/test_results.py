"""The pages follow from the result files, and the scripts behind them are sound."""

import dataclasses
import functools
import json
import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

from tests.helpers import ONE_DEVICE, ROOT


@pytest.fixture(autouse=True)
def _scripts_can_be_imported(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "experiments")


def test_the_pages_and_the_readme_say_what_the_result_files_do():
    import results_page
    import speed

    assert (ROOT / "docs/results.md").read_text() == results_page.results()
    assert results_page.headlines() in (ROOT / "README.md").read_text()
    for table in results_page.accelerator_tables():
        assert table in (ROOT / "docs/accelerators.md").read_text()
    record = json.loads(speed.RECORD.read_text())
    assert speed.RECORD.with_suffix(".md").read_text() == speed.rendered(record)


@pytest.mark.parametrize("seed", range(20))
def test_a_verdict_is_welchs_test_on_the_seeds_own_figures(seed):
    import result_files
    import verdicts

    own, rival = np.random.default_rng(seed).normal([[51.5], [50]], size=(2, 3))
    first, second = (result_files.parsed(f"{x.mean()} ± {x.std(ddof=1)}%") for x in (own, rival))
    is_clear = stats.ttest_ind(own, rival, equal_var=False, alternative="greater").pvalue < 0.05
    assert verdicts.beats("", first, {"rival": second}).holds == is_clear
    assert verdicts.beats("", second, {"rival": first}, lower=True).holds == is_clear
    assert not verdicts.beats("", first, {"rival": second, "twin": first}).holds


def test_a_figure_that_no_result_file_has_is_an_error():
    import result_files

    with pytest.raises(LookupError, match="0 cells"):
        result_files.cell("losses", "", "arcface", "imagenet")


def test_a_benchmarks_error_is_relative_and_a_nan_never_agrees():
    from benchmarks import contests

    expected = np.array([1e-9, 1, 1, 1, 1e9])
    assert contests.error([expected * [2, 1, 1.01, 1, 1]], [expected]) == pytest.approx(0.01)
    assert np.isnan(contests.error([expected * np.nan, expected], [expected, expected]))


@pytest.mark.long
def test_a_benchmark_stops_when_the_outputs_disagree():
    from benchmarks import contests, losses

    arcface, cosface = (functools.partial(losses.class_loss, n) for n in ("arcface", "cosface"))
    contest = dataclasses.replace(losses.CONTESTS["arcface"], peers={"twin": arcface})
    found = contests.run(contest, 3)
    assert found["ours"]["error"] == 0 and found["twin"]["compiling"] > 0
    with pytest.raises(SystemExit, match="disagree"):
        contests.run(dataclasses.replace(contest, peers={"other": cosface}), 3)


def test_traffic_counts_each_kernels_operands_and_results():
    import h100

    program = """
ENTRY %main (x: bf16[4,8]) -> f32[8] {
  %x = bf16[4,8]{1,0} parameter(0)
  %c = (bf16[4,8]{1,0}, u8[0]{0}) custom-call(%x, %x), custom_call_target="__cudnn$convForward"
  %y = bf16[4,8]{1,0} get-tuple-element(%c), index=0
  ROOT %sum = f32[8]{0} fusion(%y), kind=kInput, calls=%fused_reduce
}"""
    assert h100.traffic(program) == {"convolutions": 3 * 64, "the rest": 64 + 32}


@pytest.mark.long
def test_the_accelerator_benchmark_saves_its_parts_and_ends_in_time(tmp_path):
    command = [sys.executable, ROOT / "experiments/accelerator.py", "--small"]
    command += [f"--out={tmp_path / 'found.json'}"]
    subprocess.run([*command, "large_losses"], env=ONE_DEVICE, check=True)
    assert subprocess.run([*command, "--minutes=0.25"], env=ONE_DEVICE, timeout=15).returncode == 75
    written = (tmp_path / "found.md").read_text()
    assert "| supcon |" in written and "Not measured: tests, arcface" in written


@pytest.mark.long
def test_the_full_scale_script_stops_in_time_and_goes_on_from_its_step(tmp_path):
    random = np.random.default_rng(0)
    images = random.integers(0, 256, (600, 32, 32, 3), np.uint8)
    np.savez(tmp_path / "data.npz", x_train=images, y_train=np.arange(600) % 3)
    command = [sys.executable, ROOT / "experiments/full_scale.py", "--minutes=1"]
    command += ["--only=virtual_softmax", f"--workdir={tmp_path}", f"--data={tmp_path}/data.npz"]
    command += ["--config.batch_size=4", "--config.model.channels=4,4", "--config.epochs=9999"]
    saved = []
    for _ in range(2):
        assert subprocess.run(command, env=ONE_DEVICE, timeout=60).returncode == 75
        saved.append(max(int(p.name) for p in tmp_path.glob("virtual_softmax/checkpoints/[0-9]*")))
    assert 0 < saved[0] < saved[1]
