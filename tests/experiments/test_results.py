"""The pages follow from the result files, and the scripts behind them are sound."""

import dataclasses
import functools
import json
import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

from hyperspace_jax.sweeps.records import Record, Table
from tests.helpers import ONE_DEVICE, ROOT


@pytest.fixture(autouse=True)
def _scripts_can_be_imported(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "experiments")


def test_the_pages_and_the_readme_say_what_the_result_files_do():
    import results_page
    import speed
    from benchmarks import headlines

    assert (ROOT / "docs/results.md").read_text() == results_page.results()
    for table in (results_page.readme_table(), results_page.reproduced_table("")):
        assert table in (ROOT / "README.md").read_text()
    for table in headlines.accelerator_tables():
        assert table in (ROOT / "docs/accelerators.md").read_text()
    record = json.loads(speed.RECORD.read_text())
    assert speed.RECORD.with_suffix(".md").read_text() == speed.rendered(record)


@pytest.mark.parametrize("seed", range(20))
def test_a_verdict_follows_the_paired_t_test(seed):
    import results_page

    own, rival = np.random.default_rng(seed).normal([[50 + seed % 5 - 2], [50]], size=(2, 5))
    low, high = stats.ttest_rel(own, rival).confidence_interval()
    expected = (
        "supported" if low > 0 else "contradicted at this scale" if high < 0 else "inconclusive"
    )
    found = results_page.compared("nmi", own, {"rival": rival})
    assert found.verdict == expected and f"[{low:+.3f}, {high:+.3f}]" in found.ours
    assert results_page.compared("nmi", rival, {"own": own}, lower=True).verdict == expected
    assert results_page.compared("nmi", own, {"rival": rival, "twin": own}).verdict != "supported"
    lenient = results_page.compared("nmi", own, {"rival": rival}, tolerance=0.01 - low)
    assert lenient.verdict == "supported"


def test_a_claim_of_a_range_needs_every_seed_in_it():
    import results_page

    verdicts = [results_page.within(k, 10, 10).verdict for k in ([10, 10], [10, 11], [9, 11])]
    assert verdicts == ["supported", "inconclusive", "contradicted at this scale"]
    # The interval of one more draw is 1.5 ± 2.78 x 0.079 x √1.2, which is from 1.26 to 1.74.
    seeds = [[1.4, 1.45, 1.5, 1.55, 1.6]]
    verdicts = [results_page.predicted_within(seeds, low, 2, "").verdict for low in (1.25, 1.27)]
    assert verdicts == ["supported", "inconclusive"]


def test_a_sweep_replaces_its_page_only_when_all_its_tables_are_finished():
    import results_page

    def is_whole(sweep, **states):
        tables = [Table(n, [], [{}], [Record(0, "run", 0, state)]) for n, state in states.items()]
        return results_page.is_whole(results_page.SWEEPS / f"{sweep}.toml", tables)

    two = {"mnist": "finished", "fashion_mnist": "finished"}
    assert is_whole("sphere_pair_published", **two, vanilla_dcc="finished")
    assert not is_whole("sphere_pair_published", **two, vanilla_dcc="missing")
    assert not is_whole("sphere_pair_published", **two)
    assert is_whole("mnist_triplet", summary="finished") and not is_whole("mnist_triplet")


def test_a_figure_that_no_result_file_has_is_an_error():
    from benchmarks import headlines

    with pytest.raises(LookupError, match="0 cells"):
        headlines.cell("speed", "", "arcface", "imagenet")


def test_a_benchmarks_error_is_relative_and_a_nan_never_agrees():
    from benchmarks import timing

    expected = np.array([1e-9, 1, 1, 1, 1e9])
    assert timing.error([expected * [2, 1, 1.01, 1, 1]], [expected]) == pytest.approx(0.01)
    assert np.isnan(timing.error([expected * np.nan, expected], [expected, expected]))


@pytest.mark.long
def test_a_benchmark_stops_when_the_outputs_disagree():
    from benchmarks import losses, timing

    arcface, cosface = (functools.partial(losses.class_loss, n) for n in ("arcface", "cosface"))
    benchmark = dataclasses.replace(losses.BENCHMARKS["arcface"], peers={"twin": arcface})
    found = timing.run(benchmark, 3)
    assert found["ours"]["error"] == 0 and found["twin"]["compiling"] > 0
    with pytest.raises(SystemExit, match="disagree"):
        timing.run(dataclasses.replace(benchmark, peers={"other": cosface}), 3)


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
def test_a_sweep_under_timeout_saves_its_step_and_goes_on_from_it(tmp_path):
    command = ["timeout", "45", sys.executable, "-m", "hyperspace_jax", "sweep"]
    command += ["--config=distarc:digits", f"--workdir={tmp_path}", "--config.epochs=999999"]
    command += ["--config.checkpoint.every_seconds=600", "--grid=loss.margin=0.1,0.2"]
    saved = []
    for _ in range(2):
        assert subprocess.run(command, env=ONE_DEVICE, timeout=90).returncode == 124
        (run,) = tmp_path.glob("*/seed=0")
        saved.append(max(int(path.name) for path in run.glob("checkpoints/[0-9]*")))
    assert 0 < saved[0] < saved[1]
