"""The loop keeps the devices busy, and how it feeds and groups its steps changes no result."""

import dataclasses
import signal
import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hyperspace_jax as hx
from hyperspace_jax.distributed import meshes, preemption, programs
from hyperspace_jax.models.inference import Inference
from hyperspace_jax.training import feeds, loop, stages
from hyperspace_jax.training.callbacks import Callback
from tests.formats import class_folders
from tests.helpers import (
    PAIR_TINY,
    assert_close,
    assert_same_bits,
    blobs,
    needs_eight_devices,
    on_a_small_device,
    prepared,
    rewound,
    stored_arrays,
    tiny_config,
)

pytestmark = [pytest.mark.slow, pytest.mark.backend]
RANDOM_PARTS = {"augment.noise": 0.1, "model.dropout": 0.2}


def untimed(run):
    timed = ("rows_per_second", "input_wait_share")
    return [{name: record[name] for name in record if name not in timed} for record in run.history]


def spied(stage, events):
    def advance(state, fed):
        events.append(int(fed.steps))
        return stage.advance(state, fed)

    return dataclasses.replace(stage, advance=advance)


def test_the_grouping_of_steps_changes_no_bit_and_no_logged_value(tmp_path, monkeypatch):
    config = tiny_config(RANDOM_PARTS | {"epochs": 40})
    monkeypatch.setattr(loop, "_DISPATCH_SECONDS", 1e6)
    grouped = hx.train(config, tmp_path / "grouped", data=blobs())
    monkeypatch.setattr(loop, "_DISPATCH_SECONDS", 0)
    single = hx.train(config, tmp_path / "single", data=blobs())
    assert_same_bits(stored_arrays(grouped.workdir), stored_arrays(single.workdir))
    assert untimed(grouped) == untimed(single)


@pytest.mark.parametrize(
    ("recipe", "chosen"),
    [
        ("distarc:vectors", {"loss.name": "supcon", "model.output_scale": 1}),
        pytest.param("sphere_pair:vectors", {"num_devices": 8}, marks=needs_eight_devices),
    ],
)
def test_batches_from_the_host_and_from_the_devices_give_one_run(tmp_path, recipe, chosen):
    chosen = PAIR_TINY | RANDOM_PARTS | chosen | {"epochs": 2, "optimizer.name": "sgd"}
    chosen |= {"pairs.count": 99, "clusters.count": 3} if "pair" in recipe else {}
    sent, gathered = (
        hx.train(
            hx.get_config(recipe, chosen | {"data.on_device": on}), tmp_path / f"{on}", data=blobs()
        )
        for on in (False, True)
    )
    assert len(sent.history) == len(gathered.history)
    for ours, theirs in zip(untimed(gathered), untimed(sent), strict=True):
        assert ours == pytest.approx(theirs, rel=1e-4)


def test_data_lives_on_the_devices_if_it_fits_and_only_a_cpus_cnn_takes_single_steps(tmp_path):
    def first_stage(recipe, data):
        (stage,) = prepared(tiny_config({}, recipe), data).stages
        return isinstance(stage.feed(0)(1), feeds.BatchIndices), len(stage.step_counts) > 1

    assert first_stage("distarc:vectors", blobs()) == (True, True)
    images = blobs(shape=(8, 8, 1))
    assert first_stage("distarc:images", images) == (True, jax.default_backend() != "cpu")
    with on_a_small_device(2**14):
        assert first_stage("distarc:vectors", blobs()) == (False, False)
    class_folders(tmp_path)
    config = tiny_config({"data.on_device": True, "augment.crop_area": 0.5}, "distarc:images")
    with pytest.raises(hx.UserError, match="cropped on the host"):
        prepared(config, tmp_path)


def test_a_gpus_loops_have_known_counts_and_give_the_same_run(tmp_path, monkeypatch):
    chosen = RANDOM_PARTS | {"epochs": 60, "logging.validate_every_epochs": 60}
    usual, counts = hx.train(tiny_config(chosen), tmp_path / "usual", data=blobs()), []
    monkeypatch.setattr(stages, "_platform", lambda mesh: "gpu")
    monkeypatch.setattr(loop, "_DISPATCH_SECONDS", 1e6)
    job = prepared(tiny_config(chosen), blobs())
    names = {each.primitive.name for each in programs.operations(job.stages[0].traced.jaxpr.jaxpr)}
    assert "scan" in names and "while" not in names
    state = loop.run_stages(job.start, [spied(job.stages[0], counts)])
    assert set(counts) == {1, 20, 100} and sum(counts) == usual.step == state.step
    counted = hx.train(tiny_config(chosen), tmp_path / "counted", data=blobs())
    for ours, theirs in zip(untimed(counted), untimed(usual), strict=True):
        assert ours == pytest.approx(theirs, rel=1e-3)


def test_a_deterministic_run_on_a_gpu_has_one_program_and_resumes_exactly(tmp_path, monkeypatch):
    monkeypatch.setattr(stages, "_platform", lambda mesh: "gpu")
    saving = {"deterministic": True, "checkpoint.every_steps": 7, "checkpoint.keep": 99}
    config = tiny_config(RANDOM_PARTS | saving)
    assert prepared(config, blobs()).stages[0].step_counts == (1,)
    whole = hx.train(config, tmp_path / "whole", data=blobs())
    resumed = hx.train(config, rewound(whole.workdir, tmp_path / "resumed", 7), data=blobs())
    assert_same_bits(stored_arrays(whole.workdir), stored_arrays(resumed.workdir))


def test_more_steps_are_queued_before_any_line_is_logged_or_saved():
    job, events = prepared(tiny_config({"epochs": 200}), blobs()), []

    def behind(step):
        return sum(event for event in events if isinstance(event, int)) - step

    lags = []

    class Saving(Callback):
        def needs_state(self, moment):
            return moment.is_validated or moment.is_last

        def on_record(self, record, state):
            lags.append(behind(record["step"]))
            if state:
                lags.append(behind(record["step"]) * (int(state.step) == record["step"]))

    loop.run_stages(job.start, [spied(job.stages[0], events)], [Saving()])
    assert min(lags[:-2]) > 0 and len(lags) > 100
    assert len(events) < sum(events) / 5


def test_a_state_too_large_to_copy_is_saved_before_the_next_step_consumes_it():
    job, saved = prepared(tiny_config(), blobs()), []

    class Saving(Callback):
        every_steps = 30

        def needs_state(self, moment):
            return moment.step % 30 == 0 or moment.is_last

        def on_record(self, record, state):
            saved.extend([(record["step"], int(state.step))] if state else [])

    with on_a_small_device(2**10):
        loop.run_stages(job.start, job.stages, [Saving()])
    assert saved == [(30, 30), (60, 60), (81, 81)]


def test_slow_steps_go_one_at_a_time_so_a_sigterm_is_heeded_at_the_next():
    job, events = prepared(tiny_config(), blobs()), []

    class Slow(Callback):
        def before_steps(self, first, state):
            time.sleep(1.5 * loop._DISPATCH_SECONDS)
            if first == 7:
                signal.raise_signal(signal.SIGTERM)

    with pytest.raises(preemption.Preempted) as stop, preemption.watched() as is_preempted:
        stages = [spied(job.stages[0], events)]
        loop.run_stages(job.start, stages, [Slow()], is_preempted=is_preempted)
    assert (stop.value.step, events) == (7, [1] * 7)


def test_scores_for_many_classes_are_taken_a_few_rows_at_a_time():
    with on_a_small_device(80 * 10**9):
        inference = Inference(meshes.make_mesh(1), 4096, classes=10**6)
        assert 16 <= inference.size_beside_classes <= 1e9 / 4e6


def pulled(embeddings, weights, labels):
    return hx.losses.cross_entropy(embeddings, weights, labels) + jnp.mean(
        STRENGTH["pull"]
    ) * jnp.sum((embeddings - weights[labels]) ** 2, axis=-1)


STRENGTH = {"pull": np.full(400, 0.01, "f")}  # Large enough for JAX to keep it out of the text.


@pytest.mark.parametrize(
    "chosen",
    [
        {},
        {"loss.name": "pulled"},
        pytest.param({"num_devices": 8, "head.shards": 2}, marks=needs_eight_devices),
    ],
    ids=str,
)
def test_another_seed_or_rate_compiles_nothing_and_has_its_effect(tmp_path, caplog, chosen):
    hx.register_loss("pulled", pulled)
    config = tiny_config(chosen | {"epochs": 2, "schedule.name": "constant"})
    hx.train(config, tmp_path / "first", data=blobs())
    with jax.log_compiles():
        grid = {"optimizer.learning_rate": [0.01, 0.03]}
        hx.sweep(config, tmp_path / "sweep", grid=grid, seeds=[1, 2], data=blobs())
    assert "Finished XLA compilation" not in caplog.text
    runs = [hx.load_run(path.parent) for path in (tmp_path / "sweep").rglob("run.json")]
    assert len({run.history[-1]["loss"] for run in runs}) == 4
    for run in runs:
        assert_close(run.history[-1]["learning_rate"], run.config.optimizer.learning_rate)


def test_a_program_is_not_reused_for_other_options_data_or_users_globals(tmp_path, monkeypatch):
    hx.register_loss("pulled", pulled)

    def last_loss(chosen, data):
        config, name = tiny_config(chosen | {"epochs": 1}), str(len(list(tmp_path.iterdir())))
        return hx.train(config, tmp_path / name, data=data).history[-1]["loss"]

    before = last_loss({"loss.name": "pulled"}, blobs())
    monkeypatch.setitem(STRENGTH, "pull", np.ones(400, "f"))
    assert last_loss({"loss.name": "pulled"}, blobs()) > 2 * before

    noisy = {"augment.noise": 1.0}
    before = last_loss(noisy, blobs())
    assert last_loss(noisy | {"loss.margin": 0.1}, blobs()) != before
    # Noise follows the inputs' scale, which a stale program would still have as a constant.
    larger = {name: rows * 64 if name[0] == "x" else rows for name, rows in blobs().items()}
    assert last_loss(noisy, larger) == pytest.approx(before, rel=1e-4)
