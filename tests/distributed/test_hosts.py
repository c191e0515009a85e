"""Real processes of two CPU devices each, joined on loopback."""

import random
import resource
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import hyperspace_jax as hx
from hyperspace_jax.cli.main import main
from hyperspace_jax.runs import checkpoints
from tests import pod
from tests.formats import class_folders
from tests.helpers import (
    COMMAND,
    ONE_DEVICE,
    ROOT,
    TWO_DEVICES,
    assert_same_bits,
    blobs,
    free_address,
    needs_eight_devices,
    rewound,
    started,
    stored_arrays,
    tiny_flags,
)

pytestmark = pytest.mark.slow


def losses(run):
    return [record["loss"] for record in run.history]


@needs_eight_devices
@pytest.mark.parametrize(
    "papers", [["virtual_softmax"], pytest.param([*pod.RUNS], marks=pytest.mark.long)], ids=len
)
def test_two_hosts_follow_one_and_their_run_resumes_anywhere(tmp_path, papers):
    photos, address = tmp_path / "photos", free_address()
    class_folders(photos / "train", count=40)
    class_folders(photos / "test", count=7, first=50)  # Neither 2 hosts nor 4 devices divide 21.
    code = f"""
import sys
from hyperspace_jax.distributed import launch
launch.connect("{address}", 2, int(sys.argv[1]))
from tests import pod
pod.on_one_of_two_hosts("{tmp_path / "two"}", "{photos}", {papers})
"""
    program = [sys.executable, "-c", code]
    with started(*([*program, str(at)] for at in range(2)), env=TWO_DEVICES, cwd=ROOT) as both:
        with pytest.MonkeyPatch.context() as patch:
            patch.setitem(pod.EACH_STEP, "num_devices", 1)
            pod.main(tmp_path / "one", photos, papers)
        for process in both:
            printed, errors = process.communicate(timeout=400)
            assert process.returncode == 0, errors
            assert printed.split()[-1] == str(8 * ("distarc" in papers))  # Of 16 images a batch.

    folders = [path.parent for path in (tmp_path / "one").rglob("run.json")]
    assert len(folders) == len(papers) + (tmp_path / "two" / "sweep" / "summary.md").exists()
    for folder in folders:
        one, two = map(
            hx.load_run, (folder, tmp_path / "two" / folder.relative_to(tmp_path / "one"))
        )
        assert len(losses(one)) >= 20
        np.testing.assert_allclose(losses(two), losses(one), rtol=1e-4, atol=1e-5)
        assert two.results == pytest.approx(one.results, rel=1e-2, abs=1e-4)
        assert [two.results[n] == one.results[n] for n in one.results if "accuracy" in n].count(
            False
        ) == 0

    source = tmp_path / "two" / "virtual_softmax"
    for devices, shards in ((1, 1), (8, 8)):
        config = pod.config("virtual_softmax", shards)
        config.num_devices = devices
        resumed = rewound(source, tmp_path / f"on{devices}", 8)
        run = hx.train(config, resumed, data=blobs() | pod.OOD_SETS)
        np.testing.assert_allclose(losses(run), losses(hx.load_run(source)), rtol=1e-4)


@pytest.fixture
def command(tmp_path):
    """Trains for longer than any test waits, and saves only when it must."""
    np.savez(tmp_path / "blobs.npz", **blobs())

    def flags(workdir="run", **overrides):
        quiet = {"epochs": 10**5, "logging.validate_every_epochs": 10**5, "num_devices": None}
        chosen = tiny_flags(quiet | {name.replace("_", ".", 1): v for name, v in overrides.items()})
        places = f"--data={tmp_path / 'blobs.npz'}", f"--workdir={tmp_path / workdir}"
        return ["train", "--config=distarc:vectors", *places, *chosen]

    return flags


def await_steps(folder, processes):
    log = folder / "metrics.jsonl"
    while not (log.exists() and log.stat().st_size):
        assert all(process.poll() is None for process in processes)
        time.sleep(0.05)


def on_two_hosts(flags):
    shared = [*COMMAND, *flags, f"--coordinator={free_address()}", "--num-processes=2"]
    return started(*([*shared, f"--process-id={at}"] for at in range(2)), env=TWO_DEVICES)


def test_a_second_writer_is_refused_and_sigterm_loses_no_step(command, tmp_path, capsys):
    with started([*COMMAND, *command()], env=ONE_DEVICE) as (process,):
        await_steps(tmp_path / "run", [process])
        assert main(command()) == 2
        assert "Another process is training" in capsys.readouterr().err
        process.terminate()
        errors = process.communicate(timeout=60)[1]
    run = hx.load_run(tmp_path / "run")
    assert (process.returncode, run.step) == (143, run.history[-1]["step"])
    assert f"saved step {run.step}." in errors


@pytest.mark.long
def test_sigterm_on_one_host_saves_on_both(command, tmp_path):
    with on_two_hosts(command()) as both:
        await_steps(tmp_path / "run", both)
        both[1].terminate()
        assert [process.wait(60) for process in both] == [143, 143]
    run = hx.load_run(tmp_path / "run")
    assert run.step == run.history[-1]["step"] > 0


@pytest.mark.long
@pytest.mark.parametrize("victim", [0, 1])
def test_when_one_host_dies_the_other_fails_within_two_minutes(command, tmp_path, victim):
    with on_two_hosts(command(checkpoint_every_steps=1)) as both:
        await_steps(tmp_path / "run", both)
        time.sleep(2)  # It now spends nearly all its time saving.
        both[victim].kill()
        assert both[1 - victim].wait(120) != 0
    assert stored_arrays(tmp_path / "run")["step"] == hx.load_run(tmp_path / "run").step


@pytest.mark.long
def test_twenty_kills_lose_no_checkpoint_and_end_at_the_unbroken_weights(command, tmp_path):
    chosen = {"epochs": 1500, "checkpoint_every_steps": 40, "augment_noise": 0.1}
    subprocess.run([*COMMAND, *command("whole", **chosen)], env=ONE_DEVICE, check=True)
    folder, chance, during_save = tmp_path / "run" / "checkpoints", random.Random(0), 0
    for _ in range(20):
        before = checkpoints.latest_step(folder) or 0
        with started([*COMMAND, *command(**chosen)], env=ONE_DEVICE) as (process,):
            while (seen := checkpoints.latest_step(folder) or 0) <= before:
                assert process.poll() is None
                time.sleep(0.01)
            time.sleep(chance.uniform(0, 0.3))
        assert process.returncode == -signal.SIGKILL
        during_save += len([*folder.iterdir()]) > len(checkpoints.steps_in(folder))
        assert stored_arrays(tmp_path / "run")["step"] >= seen
    assert during_save
    subprocess.run([*COMMAND, *command(**chosen)], env=ONE_DEVICE, check=True)
    assert_same_bits(stored_arrays(tmp_path / "run"), stored_arrays(tmp_path / "whole"))


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_a_failed_save_exits_with_an_error_and_leaves_the_last_checkpoint(command, tmp_path):
    flags = command(checkpoint_every_steps=200, model_hidden=(2000,))
    with started([*COMMAND, *flags], env=ONE_DEVICE) as (process,):
        while not checkpoints.latest_step(tmp_path / "run" / "checkpoints"):
            assert process.poll() is None
            time.sleep(0.02)
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (20_000, 20_000))  # As a full disk.
        errors = process.communicate(timeout=100)[1]
    assert process.returncode == 1 and "A checkpoint could not be saved" in errors
    stored = stored_arrays(tmp_path / "run")
    assert stored["step"] == hx.load_run(tmp_path / "run").step >= 200


def test_host_flags_that_do_not_go_together_are_refused(command, capsys):
    for flags in (["--process-id=1"], ["--coordinator=127.0.0.1:1"], ["--coordinator=nowhere"]):
        assert main([*command(), *flags]) == 2
    assert "must be HOST:PORT" in capsys.readouterr().err
